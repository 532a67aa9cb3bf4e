
// The report's interactive map. It reuses the images, borders and zone table of the static page,
// which stays visible if this script fails or does not run.
(async () => {
  const { addTooltip, createElement, createMap, fitBounds, renderLegend, renderRegionSwitch, renderSwitch } = GeolivMap;
  const MAX_LABEL_COUNT = 80;
  const getElement = (id) => document.getElementById(id);
  const data = JSON.parse(getElement("map-data").textContent);
  const zoneRows = getElement("zone-table")?.tBodies[0].rows ?? [];
  const hitTester = new OffscreenCanvas(1, 1).getContext("2d");
  let mapIndex = 0;

  async function decodeValues(base64) {
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Int32Array(await new Response(stream).arrayBuffer());
  }
  const values = await Promise.all(data.maps.map((map) => Promise.all(map.values.map(decodeValues))));

  const regions = data.regions.map(({ bounds: [west, south, east, north], ...region }, index) => {
    const toLatLng = (x, y) => L.latLng(north - y, west + x);
    const paths = getElement(`borders-${index}`).children;
    const zones = region.zones.map(([row, x, y, priority], position) => ({
      row: zoneRows[row],
      name: zoneRows[row].cells[0].textContent.trim(),
      anchor: toLatLng(x, y),
      element: paths[position],
      path: new Path2D(paths[position].getAttribute("d")),
      toLatLng,
      priority,
    }));
    return { ...region, index, west, north, zones, bounds: L.latLngBounds([south, west], [north, east]), width: east - west, height: north - south };
  });
  const zones = regions.flatMap((region) => region.zones).sort((a, b) => a.priority - b.priority);

  getElement("interactive-map").hidden = false;
  document.documentElement.classList.add("has-interactive-map");
  const map = createMap(getElement("map-view"), { bounds: regions[0].bounds, projected: true, labels: { name: "Map. Arrow keys move it, and plus and minus zoom" } });
  const getImageUrl = (id) => getElement(id)?.getAttribute("href");
  for (const region of regions) {
    const imageryUrl = getImageUrl(`imagery-${region.index}`);
    if (imageryUrl) L.imageOverlay(imageryUrl, region.bounds, { className: "imagery", pane: "tilePane" }).addTo(map);
    region.overlay = L.imageOverlay(getImageUrl(`cells-0-${region.index}`), region.bounds, { className: "cells" }).addTo(map);
    const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
    svg.setAttribute("viewBox", `0 0 ${region.width} ${region.height}`);
    svg.ariaHidden = true;
    svg.append(...region.zones.map((zone) => (zone.border = zone.element.cloneNode())));
    L.svgOverlay(svg, region.bounds, { className: "borders", zIndex: 2 }).addTo(map);
  }

  function selectMap(index) {
    mapIndex = index;
    for (const region of regions) region.overlay.setUrl(getImageUrl(`cells-${index}-${region.index}`));
    renderLegend(getElement("map-legend"), data.maps[index].title, data.maps[index].legend);
    showSelectedZone();
  }

  function describeCell(region, x, y) {
    const { decimals, unit } = data.maps[mapIndex];
    const planes = values[mapIndex][region.index];
    const pixel = Math.floor(y / region.pixelSize) * (region.width / region.pixelSize) + Math.floor(x / region.pixelSize);
    const [value, below, above] = [0, 1, 2].map((plane) => planes[(plane * planes.length) / 3 + pixel]);
    const format = (number) =>
      (number / 10 ** decimals).toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals }).replace("-", "\u2212");
    if (value === data.missing) return ["This cell: no value"];
    if (value === data.unfamiliar) return ["This cell: unfamiliar, no reliable score"];
    const interval = below === data.missing ? [] : [`90% interval: ${format(value - below)} to ${format(value + above)}`];
    return [`This cell: ${format(value)} ${unit ?? ""}`.trim(), ...interval];
  }

  function describeZone({ row }) {
    const headers = getElement("zone-table").tHead.querySelectorAll("[data-map]");
    const lines = [];
    let column = 0;
    for (const cell of [...row.cells].slice(1)) {
      const header = headers[column];
      const [main, range] = [...cell.childNodes].map((node) => node.textContent.trim());
      const text = cell.colSpan > 1 ? `Zone: ${main}` : `Zone ${header.textContent.toLowerCase()}: ${main}`;
      if (Number(header.dataset.map) === mapIndex && main !== "\u2013") lines.push(range ? `${text} (${range})` : text);
      column += cell.colSpan;
    }
    return lines;
  }

  addTooltip(map, (latLng) => {
    const region = regions.find(({ bounds }) => bounds.contains(latLng));
    if (!region) return null;
    const x = Math.min(latLng.lng - region.west, region.width - 1);
    const y = Math.min(region.north - latLng.lat, region.height - 1);
    const zone = region.zones.find(({ path }) => hitTester.isPointInPath(path, x, y, "evenodd"));
    return [zone?.name ?? data.maps[mapIndex].name, ...describeCell(region, x, y), ...(zone ? describeZone(zone) : [])];
  });

  let selectedZone;
  const labelLayer = L.layerGroup().addTo(map);
  function placeLabels() {
    const view = map.getBounds();
    const boxes = [];
    labelLayer.clearLayers();
    for (const zone of selectedZone ? [selectedZone, ...zones] : zones) {
      if (boxes.length >= MAX_LABEL_COUNT || !view.contains(zone.anchor)) continue;
      const centre = map.latLngToContainerPoint(zone.anchor);
      const halfSize = [3.4 * zone.name.length + 14, 17];
      const box = L.bounds(centre.subtract(halfSize), centre.add(halfSize));
      if (boxes.some((other) => other.intersects(box))) continue;
      boxes.push(box);
      const icon = L.divIcon({ className: "zone-label", html: createElement("span", {}, zone.name), iconSize: [0, 0] });
      L.marker(zone.anchor, { icon, interactive: false, keyboard: false }).addTo(labelLayer);
    }
  }
  map.on("moveend", placeLabels);

  function showSelectedZone() {
    if (selectedZone) getElement("zone-result").textContent = [selectedZone.name, ...describeZone(selectedZone)].join(". ");
  }

  const search = getElement("zone-search");
  if (search) {
    const normalise = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().trim();
    getElement("zone-names").append(...zones.map(({ name }) => name).sort().map((name) => new Option(name, name)));
    search.addEventListener("change", () => {
      const query = normalise(search.value);
      selectedZone?.border.classList.remove("selected");
      selectedZone = query && (zones.find(({ name }) => normalise(name) === query) ?? zones.find(({ name }) => normalise(name).includes(query))) || undefined;
      getElement("zone-result").textContent = query ? "No zone has that name." : "";
      if (!selectedZone) return;
      selectedZone.border.classList.add("selected");
      const { x, y, width, height } = selectedZone.border.getBBox();
      fitBounds(map, L.latLngBounds(selectedZone.toLatLng(x, y), selectedZone.toLatLng(x + width, y + height)).pad(0.5));
      showSelectedZone();
    });
  }

  const opacity = getElement("map-opacity");
  const applyOpacity = () => regions.forEach(({ overlay }) => overlay.setOpacity(opacity?.value ?? 1));
  opacity?.addEventListener("input", applyOpacity);
  applyOpacity();
  renderSwitch(getElement("map-switch"), data.maps.map(({ name }) => name), 0, selectMap);
  renderRegionSwitch(getElement("region-switch"), map, regions);
  selectMap(0);
  placeLabels();
})();
