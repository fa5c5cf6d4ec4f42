// The view is one state, which lives in the address. Everything is drawn from it.
import {data, spaces, usedSpaces, type Process, type Space} from "./data";

export const figures = ["peak", "end", "grown", "allocations", "allocated", "short_lived"] as const;
export type Figure = (typeof figures)[number];

export interface View {
  /** -1 for the whole job. */
  process: number;
  space: Space;
  figure: Figure;
  /** The first and last step that the timeline shows, and the one that is picked, or 0. */
  from: number;
  to: number;
  at: number;
  /** The frame to which the flame graph is zoomed. */
  frame: number;
  search: string;
  /** 1 to list the sites with the least first. */
  rising: number;
  /** The column by which processes are sorted, from 1. Negative for the largest first. */
  order: number;
  /** The list of the comparison that is shown. */
  change: string;
}

/** Where these processes have the most. */
export function largestSpace(processes: Process[]): Space {
  const highest = (space: Space): number => processes.reduce((most, {peaks}) => Math.max(most, peaks[spaces.indexOf(space)]), 0);
  return usedSpaces.reduce((best, space) => (highest(space) > highest(best) ? space : best));
}

const initial: View = {
  process: -1,
  space: data.out_of_memory[0]?.space ?? largestSpace(data.processes),
  figure: "peak", from: 1, to: data.steps, at: 0, frame: 0, search: "", rising: 0, order: 0, change: "peak",
};

/** Anything in the address that makes no sense is as it was at first. */
function fromAddress(): View {
  const given = new URLSearchParams(location.hash.slice(1));
  const number = (key: keyof View, least: number, most: number, fallback = initial[key] as number): number => {
    const value = Number(given.get(key) ?? NaN);
    return Number.isInteger(value) && value >= least && value <= most ? value : fallback;
  };
  const choice = <Value>(key: keyof View, among: readonly Value[]): Value =>
    among.find((value) => value === given.get(key)) ?? (initial[key] as Value);
  const from = number("from", 1, data.steps), to = number("to", from, data.steps);
  return {
    process: number("process", 0, data.processes.length - 1), space: choice("space", [...usedSpaces, initial.space]),
    figure: choice("figure", figures), from, to, at: number("at", from, to),
    frame: number("frame", 0, data.callers_and_names.length / 2 - 1), search: given.get("search") ?? "",
    rising: number("rising", 0, 1), order: number("order", -99, 99),
    change: choice("change", Object.keys(data.diff?.host.sites ?? {})),
  };
}

export let view = fromAddress();

let draw: () => void;
let lastGesture = "";

export function drawEachView(drawView: () => void): void {
  draw = drawView;
  addEventListener("popstate", () => {
    lastGesture = "";
    view = fromAddress();
    draw();
  });
  draw();
}

/** A run of changes with one gesture, such as typing, is one step back. */
export function change(changes: Partial<View>, gesture = ""): void {
  const changed = Object.entries({...view, ...changes}).filter(([key, value]) => value !== initial[key as keyof View]);
  const address = `#${new URLSearchParams(changed.map(([key, value]) => [key, String(value)])).toString()}`;
  if (address !== (location.hash || "#")) {
    history[gesture !== "" && gesture === lastGesture ? "replaceState" : "pushState"](null, "", address);
    lastGesture = gesture;
  }
  view = fromAddress();
  draw();
}

export const wholeTime = {from: 1, to: data.steps, at: 0};
