// The flame graph, callers on top. Its frames are buttons, placed in percent, so a resize changes nothing in it.
import {data} from "./data";
import {button, byId, make} from "./dom";
import {bytes, percent} from "./format";
import {formats, labelOf, measure, type Measured} from "./measure";
import {change, view, type View} from "./view";

const box = byId("flame"), rowPixels = 20, leastShare = 0.002, mostFrames = 4000, mostCallers = 3;
const frameCount = data.callers_and_names.length / 2;
const callerOf = (frame: number): number => data.callers_and_names[2 * frame];
const nameOf = (frame: number): string => (frame === 0 ? view.space : data.names[data.callers_and_names[2 * frame + 1]]);

/** Of each frame with all that it calls. A stack that has shrunk counts as nothing. */
function valuesOf({groups}: Measured, {figure}: View): Float64Array {
  const values = new Float64Array(frameCount);
  for (const {frame, amounts} of groups) values[frame] += amounts[figure];
  values.forEach((value, frame) => (values[frame] = Math.max(value, 0)));
  for (let frame = frameCount - 1; frame > 0; frame--) values[callerOf(frame)] += values[frame];
  return values;
}

/** Zooms to where a function has the most, and marks it everywhere. */
export function showInFlame(name: string, changes: Partial<View>): void {
  const next = {...view, ...changes}, values = valuesOf(measure(next), next);
  let best = 0;
  for (let frame = 1; frame < frameCount; frame++) {
    if (nameOf(frame) === name && values[frame] > (best === 0 ? 0 : values[best])) best = frame;
  }
  change({...changes, frame: best, search: name});
  byId("stacks").scrollIntoView();
  box.querySelector<HTMLElement>("[tabindex='0']")?.focus({preventScroll: true});
}

function matchingNames(): boolean[] {
  const term = view.search.toLowerCase();
  return data.names.map((name) => term !== "" && name.toLowerCase().includes(term));
}

/** Within the zoom, and once where matches call each other. */
function matchedValue(values: Float64Array, matches: (frame: number) => boolean): number {
  const isOpen = new Uint8Array(frameCount);
  let sum = 0;
  for (let frame = view.frame; frame < frameCount; frame++) {
    if (frame !== view.frame && isOpen[callerOf(frame)] === 0) continue;
    if (matches(frame)) sum += values[frame];
    else isOpen[frame] = 1;
  }
  return sum;
}

export function drawFlame(measured: Measured): void {
  const values = valuesOf(measured, view), whole = values[view.frame], names = matchingNames();
  const format = view.figure === "grown" ? bytes : formats[view.figure];
  const matches = (frame: number): boolean => frame !== 0 && names[data.callers_and_names[2 * frame + 1]];
  const matched = matchedValue(values, matches);
  byId("found").textContent = view.search === "" ? "" :
    `Matched: ${format(matched)}, ${percent(matched / (whole || 1))}${view.frame === 0 ? "" : " of the zoom"}`;
  byId<HTMLButtonElement>("reset").disabled = view.frame === 0;

  const callees = new Map<number, number[]>();
  for (let frame = view.frame + 1; frame < frameCount; frame++) {
    if (values[frame] === 0 || values[frame] < whole * leastShare) continue;
    if (!callees.get(callerOf(frame))?.push(frame)) callees.set(callerOf(frame), [frame]);
  }
  const callers: number[] = [];
  for (let frame = view.frame; frame !== 0;) callers.unshift(frame = callerOf(frame));
  callers.splice(1, Math.max(callers.length - mostCallers - 1, 0));

  const placed = [{frame: view.frame, row: callers.length, left: 0}];
  for (let i = 0; i < placed.length && placed.length < mostFrames; i++) {
    let {left} = placed[i];
    for (const frame of callees.get(placed[i].frame)?.sort((a, b) => values[b] - values[a]) ?? []) {
      placed.push({frame, row: placed[i].row + 1, left});
      left += values[frame] / whole;
    }
  }
  const canvas = make("div", `frames ${view.space}`);
  for (const {frame, row, left} of [...callers.map((caller, i) => ({frame: caller, row: i, left: 0})), ...placed]) {
    const isCaller = row < callers.length, name = nameOf(frame);
    const element = button(`frame ${frame}`, `frame${isCaller ? " caller" : ""}${matches(frame) ? " match" : ""}`,
      () => change({frame}), name);
    element.title = `${name}: ${format(values[frame])}, ${percent(values[frame] / (values[0] || 1))}`;
    element.tabIndex = frame === view.frame ? 0 : -1;
    element.style.cssText = `top:${row * rowPixels}px;left:${100 * left}%;` +
      `width:${isCaller || whole === 0 ? 100 : 100 * values[frame] / whole}%;` +
      `--tint:${[...name].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 97, 0) / 97}`;
    canvas.append(element);
  }
  canvas.style.height = `${(placed[placed.length - 1].row + 1) * rowPixels}px`;
  box.replaceChildren(canvas);
  byId("detail").textContent = whole === 0 ? `Nothing was ${labelOf(view.figure, view).replace("allocations", "allocated")} here.` :
    `${nameOf(view.frame)}: ${format(whole)}, ${percent(whole / values[0])}`;
}

box.addEventListener("mousemove", ({target}) => {
  if (target instanceof HTMLButtonElement) byId("detail").textContent = target.title;
});

box.addEventListener("keydown", (event) => {
  const own = event.target as HTMLElement, frames = [...box.querySelectorAll<HTMLElement>(".frame")];
  const leftOf = (frame: HTMLElement): number => parseFloat(frame.style.left);
  const inRow = (rows: number): HTMLElement[] => frames.filter((frame) => frame.offsetTop === own.offsetTop + rows * rowPixels);
  if (event.key === "Escape") return change({frame: 0});
  if (!event.key.startsWith("Arrow") || event.altKey) return;
  event.preventDefault();
  const next = ({
    ArrowLeft: inRow(0).filter((frame) => leftOf(frame) < leftOf(own)).pop(),
    ArrowRight: inRow(0).find((frame) => leftOf(frame) > leftOf(own)),
    ArrowUp: inRow(-1).filter((frame) => leftOf(frame) <= leftOf(own)).pop(),
    ArrowDown: inRow(1).find((frame) => leftOf(frame) === leftOf(own)),
  } as Partial<Record<string, HTMLElement>>)[event.key];
  if (!next) return;
  own.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
  byId("detail").textContent = next.title;
});

byId("reset").addEventListener("click", () => change({frame: 0}));
byId("search").addEventListener("input", () => change({search: byId<HTMLInputElement>("search").value}, "search"));
