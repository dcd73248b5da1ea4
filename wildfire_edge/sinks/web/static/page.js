"use strict";

const STATUS_TIMEOUT_MS = 2000;
const STATUS_INTERVAL_MS = 200;
const HISTORY_INTERVAL_MS = 2000;
const IMAGE_TIMEOUT_MS = 10000;
const IMAGE_INTERVAL_MS = 60;
const MAX_IMAGE_AGE_MS = 4000;
const SIZE_LEVEL_COUNT = 4;
const FAST_TRANSFER_MS = 200;
const SLOW_TRANSFER_MS = 600;
const FAST_CAMERA_INTERVAL_MS = 500;
const SLOW_CAMERA_INTERVAL_MS = 2000;
const HISTORY_S = 30;
const STATE_COLORS = { ok: "#6cb6ff", degraded: "#e3a008", blind: "#ff4d4d" };
const CAMERA_FLAG_TEXTS = {
  lost: "is lost",
  stalled: "has stopped sending",
  frozen: "is frozen, as during a flat-field correction",
  still: "shows no movement, so it may be frozen",
  featureless: "shows too little to rule out fire",
  unreadable: "sends frames that cannot be used",
  blank: "shows nothing",
  dark: "is too dark to rule out fire",
  grey: "is grayscale, so it may be the thermal camera",
  false_color: "shows a false-color palette, so it may be the thermal camera",
  implausible: "has readings that are not plausible",
  terrain_unknown: "shows no background to compare heat with",
  palette_unknown: "has an uncertain palette or polarity",
  agc_ambiguous: "sends an 8-bit image in which fire cannot be told from other heat",
  gaps: "has pixels with no reading",
  only: "is the only one in use",
  clipped: "is at its ceiling (saturated), so the fire may be hotter",
};
const OTHER_FLAG_TEXTS = {
  out_of_sync: "The cameras are out of sync, so thermal is used alone",
  model_needs_camera: "The model needs a camera that is missing",
  backend_fault: "Inference failed",
  late: "This frame is over 2 s old, because inference is slow",
  not_recorded: "The recording lacks this frame",
  uncalibrated: "The cameras are not calibrated, so the mask may be offset on the RGB image",
  outside_tir_coverage: "Part of the RGB image is outside the thermal view",
  clock_estimated: "A camera's clock is estimated from arrival times",
};

const getElement = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const formatNumber = (value, unit, digits = 0) => (value == null ? "–" : `${value.toFixed(digits)} ${unit}`);

function describeFlag(flag) {
  const [camera, condition] = flag.split(/_(.*)/);
  const name = { rgb: "The RGB camera", tir: "The thermal camera" }[camera];
  const text = name && CAMERA_FLAG_TEXTS[condition];
  return OTHER_FLAG_TEXTS[flag] ?? (text ? `${name} ${text}` : flag);
}

function renderStatus(status) {
  // Without a frame name the images are stale, and must not look current.
  document.body.className = [status.state, status.fire && "fire", !status.name && "stale"].filter(Boolean).join(" ");
  document.title = `${status.summary} · wildfire-edge`;
  const dropCounts = Object.entries(status.dropped ?? {}).filter(([, count]) => count);
  const texts = {
    state: status.state,
    summary: status.summary,
    rate: formatNumber(status.rate_hz, "Hz", 1),
    latency: formatNumber(status.latency_ms, "ms"),
    skew: formatNumber(status.skew_ms, "ms"),
    area: formatNumber(status.fire_pixels, "px"),
    dropped: dropCounts.map(([stage, count]) => `${count} ${stage}`).join(", ") || (status.dropped ? "0" : "–"),
    power: status.power ?? "",
  };
  getElement("power").parentElement.hidden = !status.power;
  for (const [id, text] of Object.entries(texts)) getElement(id).textContent = text;
  const items = status.flags.map((flag) => Object.assign(document.createElement("li"), { textContent: describeFlag(flag) }));
  getElement("flags").replaceChildren(...items);
  if (status.history) plotLatency(status.history);
}

function plotLatency(history) {
  const canvas = getElement("plot");
  const context = canvas.getContext("2d");
  const [left, top, bottom] = [84, 14, canvas.height - 14];
  const maxLatencyMs = Math.max(1, ...history.map(([, ms]) => ms));
  const step = 10 ** Math.floor(Math.log10(maxLatencyMs));
  const axisMaxMs = Math.ceil(maxLatencyMs / step) * step;
  context.clearRect(0, 0, canvas.width, canvas.height);
  context.font = "18px system-ui, sans-serif";
  context.textAlign = "right";
  for (const fraction of [0, 0.5, 1]) {
    const y = bottom - fraction * (bottom - top);
    context.fillStyle = "#333a42";
    context.fillRect(left, y, canvas.width, 1);
    context.fillStyle = "#9aa4af";
    context.fillText(`${fraction * axisMaxMs} ms`, left - 8, y + 6);
  }
  for (const [offsetS, ms, state] of history) {
    const x = left + (1 + offsetS / HISTORY_S) * (canvas.width - left - 4);
    if (x < left) continue;
    context.fillStyle = STATE_COLORS[state];
    if (state === "blind") context.fillRect(x, top, 3, bottom - top);
    else context.fillRect(x, bottom - (ms / axisMaxMs) * (bottom - top) - 2, 3, 3);
  }
}

async function fetchOrThrow(path, timeoutMs) {
  const response = await fetch(path, { signal: AbortSignal.timeout(timeoutMs) });
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

async function pollStatus() {
  let historyRequestedMs = -Infinity;
  for (;;) {
    // The history is up to 30 times the size of the rest.
    const includesHistory = performance.now() - historyRequestedMs > HISTORY_INTERVAL_MS;
    if (includesHistory) historyRequestedMs = performance.now();
    try {
      const response = await fetchOrThrow(`status.json?history=${Number(includesHistory)}`, STATUS_TIMEOUT_MS);
      renderStatus(await response.json());
    } catch {
      renderStatus({ state: "blind", summary: "CANNOT SEE: no connection to wf-run", flags: [] });
    }
    await sleep(STATUS_INTERVAL_MS);
  }
}

// Loads and shows one image. Returns the body's transfer time in ms, or Infinity on failure.
async function loadImage(id, query) {
  const image = getElement(id);
  try {
    const response = await fetchOrThrow(`${id}.jpg?${new URLSearchParams(query)}`, IMAGE_TIMEOUT_MS);
    const startMs = performance.now();
    const blob = await response.blob();
    image.hidden = !blob.size;
    image.classList.remove("outdated");
    URL.revokeObjectURL(image.src);
    if (blob.size) image.src = URL.createObjectURL(blob);
    return performance.now() - startMs;
  } catch {
    image.classList.add("outdated");
    return Infinity;
  }
}

// One request at a time, at a size that fits the link, so that images delay neither each other nor the status.
async function pollImages() {
  const markOutdated = () => document.querySelectorAll("img").forEach((image) => image.classList.add("outdated"));
  let size = 0;
  let outdatedTimer;
  let camerasLoadedMs = -Infinity;
  for (;;) {
    await sleep(IMAGE_INTERVAL_MS);
    if (document.hidden) continue;
    const stacked = Number(matchMedia("(orientation: portrait)").matches);
    const transferMs = await loadImage("overlay", { size, stacked });
    clearTimeout(outdatedTimer);
    outdatedTimer = setTimeout(markOutdated, MAX_IMAGE_AGE_MS);
    if (transferMs > SLOW_TRANSFER_MS) size = Math.max(size - 1, 0);
    if (transferMs < FAST_TRANSFER_MS) size = Math.min(size + 1, SIZE_LEVEL_COUNT - 1);
    const cameraIntervalMs = transferMs < FAST_TRANSFER_MS ? FAST_CAMERA_INTERVAL_MS : SLOW_CAMERA_INTERVAL_MS;
    if (performance.now() - camerasLoadedMs > cameraIntervalMs) {
      for (const id of ["rgb", "tir"]) await loadImage(id, { size });
      camerasLoadedMs = performance.now();
    }
  }
}

pollStatus();
pollImages();
