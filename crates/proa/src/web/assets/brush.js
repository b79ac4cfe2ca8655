// Dragging along an axis of the parallel coordinates filters the trials. A click clears that axis.
import { go, hold } from "./live.js";

const LEAST_DRAG = 0.02;

function filters({ key, list, low, high, log }, from, to) {
  if (list) {
    const isInside = (_, at) => from <= (at + 0.5) / list.length && (at + 0.5) / list.length <= to;
    return [`${key}=${list.filter(isInside).join("|")}`];
  }
  // An axis that is short beside its values needs more digits.
  const digits = Math.min(17, 4 + Math.max(0, Math.round(Math.log10(Math.abs(high) / (high - low)))) || 4);
  const value = (unit) => Number((log ? low * (high / low) ** unit : low + (high - low) * unit).toPrecision(digits));
  // An end of the axis leaves that side open.
  return [from > 0 && `${key}>=${value(from)}`, to < 1 && `${key}<=${value(to)}`].filter(Boolean);
}

addEventListener("pointerdown", (down) => {
  const track = down.target.closest?.(".brush");
  if (!track || down.button !== 0) return;
  down.preventDefault();
  const axis = JSON.parse(track.dataset.axis);
  const box = track.getBoundingClientRect();
  const unit = (event) => Math.min(1, Math.max(0, (box.bottom - event.clientY) / box.height));
  const stretch = (event) => [unit(down), unit(event)].sort((a, b) => a - b);
  const [top, height] = [track.y.baseVal.value, track.height.baseVal.value];
  const shown = track.cloneNode();
  shown.setAttribute("class", "stretch");
  const release = hold();
  const listening = new AbortController();
  const listen = (name, then) => addEventListener(name, then, { signal: listening.signal });
  const end = () => {
    listening.abort();
    release();
  };

  listen("pointermove", (event) => {
    const [from, to] = stretch(event);
    shown.setAttribute("y", top + height * (1 - to));
    shown.setAttribute("height", height * (to - from));
    track.before(shown);
  });
  listen("pointercancel", end);
  listen("pointerup", async (event) => {
    end();
    const [from, to] = stretch(event);
    const url = new URL(location);
    const isOwn = (filter) => ["=", "<", ">"].some((sign) => filter.startsWith(axis.key + sign));
    const others = url.searchParams.getAll("where").filter((filter) => !isOwn(filter));
    for (const name of ["where", "page"]) url.searchParams.delete(name);
    for (const filter of [...others, ...(to - from < LEAST_DRAG ? [] : filters(axis, from, to))]) {
      url.searchParams.append("where", filter);
    }
    await go(url);
    shown.remove();
  });
});
