// Helpers for Leaflet maps without a basemap. They make no request, set no inline style attribute
// (which a Content-Security-Policy blocks), and insert every string as a text node.
"use strict";

globalThis.GeolivMap = (() => {
  const FIT_PADDING_PX = 24;

  /** Create an element with DOM `properties` and `children`, of which strings become text nodes. */
  function createElement(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  }

  /** Return tooltip or popup content with one row per string. Leaflet parses a bare string as HTML. */
  function buildTextBlock(lines) {
    return createElement("div", { className: "map-text" }, ...lines.map((line) => createElement("div", {}, line)));
  }

  /**
   * Create a Leaflet map in the element `container`, which must be in the document.
   *
   * `bounds` is the initial view, as [[south, west], [north, east]]. Coordinates are degrees, or with
   * `projected` the [y, x] of any CRS in metres. `labels` is passed to `setLabels`. Other options
   * are Leaflet's.
   */
  function createMap(container, { bounds, labels, projected = false, ...options }) {
    container.classList.add("map-view");
    const map = L.map(container, {
      ...(projected ? { crs: L.CRS.Simple, minZoom: -14, maxZoom: 1 } : { maxZoom: 19 }),
      attributionControl: false,
      preferCanvas: true,
      zoomSnap: 0.25,
      ...options,
    });
    L.control.scale({ imperial: false }).addTo(map);
    setLabels(map, labels);
    fitBounds(map, bounds);

    // The wheel and one-finger drags scroll the page until the map has the focus.
    const captureGestures = (hasFocus) => {
      map.scrollWheelZoom[hasFocus ? "enable" : "disable"]();
      map.dragging[hasFocus || !matchMedia("(pointer: coarse)").matches ? "enable" : "disable"]();
    };
    container.addEventListener("focusin", () => captureGestures(true));
    container.addEventListener("focusout", () => captureGestures(false));
    captureGestures(false);
    new ResizeObserver(() => map.invalidateSize()).observe(container);
    return map;
  }

  /** Set the accessible names of `map` (`name`) and of its zoom buttons. */
  function setLabels(map, { name = "Map", zoomIn = "Zoom in", zoomOut = "Zoom out" } = {}) {
    const container = Object.assign(map.getContainer(), { role: "application", ariaLabel: name });
    for (const [direction, label] of [["in", zoomIn], ["out", zoomOut]]) {
      const button = container.querySelector(`.leaflet-control-zoom-${direction}`);
      if (button) button.title = button.ariaLabel = label;
    }
  }

  /** Show all of `bounds` in `map`, without animation. */
  function fitBounds(map, bounds) {
    map.fitBounds(bounds, { animate: false, padding: [FIT_PADDING_PX, FIT_PADDING_PX] });
  }

  /**
   * Show the strings of `getLines(latLng)` in a tooltip, or none if it returns null.
   *
   * The position is that of the mouse, of a tap, or during keyboard navigation of a crosshair at the
   * centre of `map`, whose text is also announced to screen readers.
   */
  function addTooltip(map, getLines) {
    const container = map.getContainer();
    const tooltip = L.tooltip({ offset: [10, 0], opacity: 1, permanent: true });
    const liveRegion = createElement("div", { className: "map-live-region", ariaLive: "polite" });
    container.append(createElement("div", { className: "map-crosshair" }), liveRegion);

    const hideTooltip = () => map.closeTooltip(tooltip);
    const showTooltip = (latLng) => {
      const lines = getLines(latLng) ?? [];
      if (lines.length) map.openTooltip(tooltip.setLatLng(latLng).setContent(buildTextBlock(lines)));
      else hideTooltip();
      return lines;
    };
    const inspectCentre = () => {
      if (container.matches(":focus-visible")) liveRegion.textContent = showTooltip(map.getCenter()).join(". ");
    };
    map.on("mousemove click", (event) => showTooltip(event.latlng));
    map.on("moveend focus", inspectCentre);
    map.on("mouseout blur zoomstart", hideTooltip);
  }

  /** Fill the element `container` with a `title` and one swatch per `{colour, label}` of `items`. */
  function renderLegend(container, title, items) {
    const buildItem = ({ colour, label }) => {
      const swatch = createElement("span", { className: "map-swatch" });
      swatch.style.background = colour;
      return createElement("li", {}, swatch, label);
    };
    container.classList.add("map-legend");
    container.replaceChildren(createElement("strong", {}, title), createElement("ul", {}, ...items.map(buildItem)));
  }

  /**
   * Fill the element `container` with one toggle button per string of `labels`, and call
   * `onSelect(index)` on a click. It is hidden if there is no alternative to `selectedIndex`.
   */
  function renderSwitch(container, labels, selectedIndex, onSelect) {
    const markSelected = (selected) => buttons.forEach((button, index) => (button.ariaPressed = index === selected));
    const buttons = labels.map((label, index) => {
      const onclick = () => {
        markSelected(index);
        onSelect(index);
      };
      return createElement("button", { type: "button", onclick }, label);
    });
    markSelected(selectedIndex);
    container.classList.add("map-switch");
    Object.assign(container, { role: "group", hidden: labels.length < 2 }).replaceChildren(...buttons);
  }

  /** Render a switch in `container` that fits `map` to one `{label, bounds}` of `regions`. */
  function renderRegionSwitch(container, map, regions, { selectedIndex = 0, onSelect } = {}) {
    renderSwitch(container, regions.map(({ label }) => label), selectedIndex, (index) => {
      onSelect?.(index);
      fitBounds(map, regions[index].bounds);
    });
  }

  return { addTooltip, buildTextBlock, createElement, createMap, fitBounds, renderLegend, renderRegionSwitch, renderSwitch, setLabels };
})();
