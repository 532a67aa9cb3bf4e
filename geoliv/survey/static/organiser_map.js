// The organiser's map, which clusters photos in screen space, and the gallery of its photos.
import { createElement, getElement, setText } from "./dom.js";
import { formatNumber } from "./organiser_texts.js";

const [CLUSTER_SPACING_PX, MARKER_SIZE_PX] = [44, 34];
const GALLERY_SIZE = 12;
const COVERAGE_COLOURS = { none: "#f4845f", some: "#ffd98a", enough: "#b9dcc0" };
const SCORE_COLOURS = ["#ec9a3c", "#fbd9ac", "#f2f2f2", "#bcd9ee", "#6fb0dd"];
const SCORE_BREAKS = [-0.75, -0.25, 0.25, 0.75];
const NO_SCORE_COLOUR = "#a8a8a8";

const state = {
  data: null, // The argument of renderMap.
  layer: "coverage",
  regionIndex: 0,
  clusters: [], // {latLng, photos}, for the visible part of the map.
  selection: null, // The photo numbers of the clicked cluster.
};
let map, markers;

const computeMean = (values) => (values.length ? values.reduce((sum, value) => sum + value) / values.length : null);
const computeMeanScore = (photos) => computeMean(photos.map(({ score }) => score).filter((score) => score !== null));
const countBelow = (photos, limit) => photos.filter(({ votes }) => votes < limit).length;
const formatScore = (score) => formatNumber(score, { minimumFractionDigits: 1, maximumFractionDigits: 1, signDisplay: "exceptZero" });
const formatPosition = ({ lat, lng }, digits) => `${lat.toFixed(digits)}°, ${lng.toFixed(digits)}°`;

const LAYERS = {
  coverage: {
    getMarker(photos, { target }) {
      const count = countBelow(photos, target);
      const level = countBelow(photos, 1) ? "none" : count ? "some" : "enough";
      return { colour: COVERAGE_COLOURS[level], label: count ? formatNumber(count, { notation: "compact" }) : "✓" };
    },
    getLegend: ({ texts }) => Object.entries(COVERAGE_COLOURS).map(([level, colour]) => ({ colour, label: texts.coverageLevels[level] })),
    selectPhotos: (photos) => photos.toSorted((a, b) => a.votes - b.votes).slice(0, GALLERY_SIZE),
  },
  score: {
    getMarker(photos) {
      const score = computeMeanScore(photos);
      if (score === null) return { colour: NO_SCORE_COLOUR, label: "?" };
      return { colour: SCORE_COLOURS[SCORE_BREAKS.filter((limit) => score >= limit).length], label: formatScore(score) };
    },
    getLegend: ({ texts }) => [...SCORE_COLOURS, NO_SCORE_COLOUR].map((colour, index) => ({ colour, label: texts.scoreLevels[index] })),
    selectPhotos(photos) {
      const ranking = photos.filter(({ votes }) => votes).sort((a, b) => b.score - a.score);
      return ranking.toSpliced(GALLERY_SIZE / 2, ranking.length - GALLERY_SIZE);
    },
  },
};

function computeClusters() {
  const bounds = map.getBounds();
  const visible = state.data.photos.filter(({ lat, lon }) => lat !== null && bounds.contains([lat, lon]));
  const getBin = ({ lat, lon }) => map.project([lat, lon]).divideBy(CLUSTER_SPACING_PX).floor().toString();
  return [...Map.groupBy(visible, getBin).values()].map((photos) => {
    const centroid = map.project(["lat", "lon"].map((axis) => computeMean(photos.map((photo) => photo[axis]))));
    // A marker stays within its bin, so that no two overlap.
    const confine = (pixel) => {
      const minimum = pixel - (pixel % CLUSTER_SPACING_PX) + MARKER_SIZE_PX / 2;
      return Math.min(Math.max(pixel, minimum), minimum + CLUSTER_SPACING_PX - MARKER_SIZE_PX);
    };
    return { latLng: map.unproject([confine(centroid.x), confine(centroid.y)]), photos };
  });
}

function findCluster(latLng) {
  const point = map.project(latLng);
  return state.clusters.find((cluster) => map.project(cluster.latLng).distanceTo(point) <= MARKER_SIZE_PX / 2 + 3);
}

function describeCluster({ photos }) {
  const [{ target, texts }, score] = [state.data, computeMeanScore(photos)];
  const [first] = photos;
  return [
    photos.length > 1 ? `${texts.photos}: ${formatNumber(photos.length)}` : `${first.id} (${texts.voteCount(first.votes, target)})`,
    `${texts.belowTarget}: ${formatNumber(countBelow(photos, target))}`,
    `${texts.withoutVotes}: ${formatNumber(countBelow(photos, 1))}`,
    ...(score === null ? [] : [`${texts.score}: ${formatScore(score)}`]),
    formatPosition(L.latLng(first.lat, first.lon), 4),
  ];
}

function buildMarker({ latLng, photos }) {
  const { colour, label } = LAYERS[state.layer].getMarker(photos, state.data);
  const html = createElement("span", {}, label);
  html.style.background = colour;
  const icon = L.divIcon({ html, className: "cluster", iconSize: [MARKER_SIZE_PX, MARKER_SIZE_PX] });
  return L.marker(latLng, { icon, interactive: false, keyboard: false });
}

function renderGallery() {
  const { photos, target, texts } = state.data;
  const candidates = state.selection
    ? photos.filter(({ number }) => state.selection.has(number))
    : [...state.clusters.flatMap((cluster) => cluster.photos), ...photos.filter(({ lat }) => lat === null)];
  const buildFigure = ({ id, url, votes, score }) => {
    const details = texts.voteCount(votes, target) + (score === null ? "" : `, ${texts.score.toLowerCase()} ${formatScore(score)}`);
    const image = createElement("img", { src: url, alt: "", loading: "lazy" });
    return createElement("figure", {}, image, createElement("figcaption", {}, createElement("strong", {}, id), ` ${details}`));
  };
  setText(getElement("gallery-title"), texts.galleryTitles[state.layer] + (state.selection ? ` (${texts.selection})` : ""));
  getElement("gallery").replaceChildren(...LAYERS[state.layer].selectPhotos(candidates).map(buildFigure));
}

function renderLayer() {
  const { regions, texts } = state.data;
  state.clusters = regions.length ? computeClusters() : [];
  markers?.clearLayers();
  for (const cluster of state.clusters) markers.addLayer(buildMarker(cluster));
  GeolivMap.renderLegend(getElement("legend"), texts.layers[state.layer], LAYERS[state.layer].getLegend(state.data));
  setText(getElement("map-help"), `${texts.layerHelp[state.layer]} ${texts.mapHelp}`);
  renderGallery();
}

function createMap(bounds) {
  map = GeolivMap.createMap(getElement("map"), { bounds });
  markers = L.layerGroup().addTo(map);
  map.on("moveend", () => {
    state.selection = null;
    renderLayer();
  });
  map.on("click", ({ latlng }) => {
    const cluster = findCluster(latlng);
    state.selection = cluster && new Set(cluster.photos.map(({ number }) => number));
    renderGallery();
  });
  GeolivMap.addTooltip(map, (latLng) => {
    const cluster = findCluster(latLng);
    return cluster && describeCluster(cluster);
  });
}

/** Render `data`: `photos` with their `votes` and `score`, `regions`, the `target` and `texts`. */
export function renderMap(data) {
  const { photos, regions, texts } = data;
  const haveRegionsChanged = JSON.stringify(regions) !== JSON.stringify(state.data?.regions);
  state.data = data;
  getElement("map-panel").hidden = !regions.length;
  if (regions.length) {
    if (!map) createMap(regions[0].bounds);
    if (haveRegionsChanged) GeolivMap.fitBounds(map, regions[(state.regionIndex = 0)].bounds);
    GeolivMap.setLabels(map, texts.mapLabels);
  }

  const labelledRegions = regions.map(({ bounds, photos: count }) => {
    const centre = formatPosition(L.latLngBounds(bounds).getCenter(), 1);
    return { bounds, label: `${centre} (${texts.photos.toLowerCase()}: ${formatNumber(count)})` };
  });
  const onSelect = (index) => (state.regionIndex = index);
  GeolivMap.renderRegionSwitch(getElement("region-switch"), map, labelledRegions, { selectedIndex: state.regionIndex, onSelect });
  const layers = Object.keys(LAYERS);
  GeolivMap.renderSwitch(getElement("layer-switch"), layers.map((name) => texts.layers[name]), layers.indexOf(state.layer), (index) => {
    state.layer = layers[index];
    renderLayer();
  });
  const unlocatedCount = photos.filter(({ lat }) => lat === null).length;
  setText(getElement("unlocated"), unlocatedCount ? `${texts.unlocated}: ${formatNumber(unlocatedCount)}` : "");
  renderLayer();
}
