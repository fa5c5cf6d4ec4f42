// The flame graph, callers on top. Its frames are buttons, placed in percent, so a resize changes nothing in it.
import {data, type Site} from "./data";
import {button, byId, make, type Child} from "./dom";
import {bytes, percent} from "./format";
import {callerOf, frameCount, nameNumberOf, nearestView, pathOf, viewOfSite} from "./locate";
import {formats, labelOf, type Measured} from "./measure";
import {change, view, type View} from "./view";

const box = byId("flame"), rowPixels = 20, leastShare = 0.002, mostFrames = 4000, mostCallers = 3;
const nameOf = (frame: number): string => (frame === 0 ? view.space : data.names[nameNumberOf(frame)]);
const usersNames = new Set(data.users_names);

/** Of each frame with all that it calls. A stack that has shrunk counts as nothing. */
function valuesOf({groups}: Measured, {figure}: View): Float64Array {
  const values = new Float64Array(frameCount);
  for (const {frame, amounts} of groups) values[frame] += amounts[figure];
  values.forEach((value, frame) => (values[frame] = Math.max(value, 0)));
  for (let frame = frameCount - 1; frame > 0; frame--) values[callerOf(frame)] += values[frame];
  return values;
}

/** Zooms to a site, and marks its line everywhere. */
export function showInFlame(site: Site, changes: Partial<View>): void {
  change(viewOfSite(site, {...view, ...changes}) ?? {...changes, frame: 0, search: site[0][1]});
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

/** For a search that has found nothing in this view. */
function whereToFind(matches: (frame: number) => boolean): Child[] {
  const isUnder = new Uint8Array(frameCount);
  for (let frame = 1; frame < frameCount; frame++) isUnder[frame] = Number(isUnder[callerOf(frame)] === 1 || matches(frame));
  const found = nearestView(view, ({frame}) => isUnder[frame] === 1);
  if (!found) return ["No function has that name."];
  return ["Not in this view. ", button("elsewhere", "link", () => change({...found.view, frame: 0}),
    `Show it in ${found.view.space}, ${labelOf(found.view.figure, found.view)}`)];
}

/** The root, the nearest few, and the user's own line, however far above those it is. */
function shownCallers(): number[] {
  const all = pathOf(view.frame).slice(1), line = all.find((frame) => usersNames.has(nameNumberOf(frame)));
  return view.frame === 0 ? [] : [0, ...all.filter((frame, i) => i < mostCallers || frame === line).reverse()];
}

let drawnFor = "";

/** A new search or zoom shows its first match, wherever the graph was scrolled to. */
function scrollToMatch(): void {
  const wanted = JSON.stringify([view.search, view.frame, view.space, view.figure]);
  if (wanted !== drawnFor) box.scrollTop = Math.max((box.querySelector<HTMLElement>(".match")?.offsetTop ?? 0) - box.clientHeight / 2, 0);
  drawnFor = wanted;
}

export function drawFlame(measured: Measured): void {
  const values = valuesOf(measured, view), whole = values[view.frame], names = matchingNames();
  const format = view.figure === "grown" ? bytes : formats[view.figure];
  const matches = (frame: number): boolean => frame !== 0 && names[nameNumberOf(frame)];
  const matched = pathOf(view.frame).some(matches) ? whole : matchedValue(values, matches);
  byId("found").replaceChildren(...view.search === "" ? [] : matched === 0 ? whereToFind(matches) :
    [`Matched: ${format(matched)}, ${percent(matched / whole)}${view.frame === 0 ? "" : " of the zoom"}`]);
  byId<HTMLButtonElement>("reset").disabled = view.frame === 0;

  // A match is drawn however small it is, and so are its callers.
  const leadsToMatch = new Uint8Array(frameCount), callees = new Map<number, number[]>();
  for (let frame = frameCount - 1; frame > 0; frame--) {
    if (values[frame] > 0 && (matches(frame) || leadsToMatch[frame] === 1)) leadsToMatch[frame] = leadsToMatch[callerOf(frame)] = 1;
  }
  for (let frame = view.frame + 1; frame < frameCount; frame++) {
    if (values[frame] === 0 || (values[frame] < whole * leastShare && leadsToMatch[frame] === 0)) continue;
    if (!callees.get(callerOf(frame))?.push(frame)) callees.set(callerOf(frame), [frame]);
  }
  const callers = shownCallers();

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
    const element = button(`frame ${frame}`, `frame${isCaller ? " caller" : ""}${matches(frame) ? " match" : ""}${values[frame] === 0 ? " empty" : ""}`,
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
  scrollToMatch();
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
