// The figures of a view: who held and allocated what, in its processes and its time.
import {data, spaces, type Process} from "./data";
import {bytes, count, signed, type Format} from "./format";
import {figures, type Figure, type View} from "./view";

export type Amounts = Record<Figure, number>;

export interface Measured {
  peakStep: number;
  total: Amounts;
  groups: {frame: number; site: number; amounts: Amounts}[];
}

export const noAmounts = (): Amounts => ({peak: 0, end: 0, grown: 0, allocations: 0, allocated: 0, short_lived: 0});

export function addAmounts(sum: Amounts, more: Amounts): void {
  for (const figure of figures) sum[figure] += more[figure];
}

export const formats: Record<Figure, Format> =
  {peak: bytes, end: bytes, grown: signed(bytes), allocations: count, allocated: bytes, short_lived: count};

/** Then what a process had at its exit counts as never freed. At any earlier time, one that is gone holds nothing. */
const reachesEnd = (view: View): boolean => data.is_whole && view.at === 0 && view.to === data.steps;

export function labelOf(figure: Figure, view: View): string {
  return {
    peak: view.at ? "held at this moment" : "held at the peak",
    end: reachesEnd(view) && !processesOf(view).some((process) => process.is_running) ? "never freed" : "held at the end",
    grown: "grown", allocations: "allocations", allocated: "allocated", short_lived: "short-lived",
  }[figure];
}

export const processesOf = (view: View): Process[] => (view.process < 0 ? data.processes : [data.processes[view.process]]);

/** The highest value in each step, added up over the processes. */
export function levels(view: View, series: number): Float64Array {
  const sums = new Float64Array(data.steps + 1);
  for (const {history} of processesOf(view)) history.highest[series].forEach((value, i) => (sums[history.first_step + i] += value));
  return sums;
}

export function peakStep(values: Float64Array, from: number, to: number): number {
  let best = from;
  for (let step = from; step <= to; step++) best = values[step] > values[best] ? step : best;
  return best;
}

/** A picked moment takes the place of the peak, and ends the range. */
export function measure(view: View): Measured {
  const {from} = view, to = view.at || view.to, space = spaces.indexOf(view.space);
  const peak = view.at || peakStep(levels(view, space), from, to);
  const measured: Measured = {peakStep: peak, total: noAmounts(), groups: []};
  for (const {history, ending} of processesOf(view)) {
    const last = history.first_step + history.steps - 1;
    if (last < from || history.first_step > to) continue;
    for (const [own, frame, site, points] of history.groups) {
      if (own !== space) continue;
      const amounts = noAmounts();
      let before = 0;
      for (let i = 0; i < points.length && points[i] <= to; i += 6) {
        const step = points[i];
        amounts.end += points[i + 1];
        if (step <= peak) amounts.peak = amounts.end + (step === peak ? points[i + 2] : 0);
        if (step < from) {
          before = amounts.end;
        } else {
          amounts.allocations += points[i + 3];
          amounts.allocated += points[i + 4];
          amounts.short_lived += points[i + 5];
        }
      }
      amounts.peak = peak > last ? 0 : Math.max(amounts.peak, 0);
      amounts.end = (ending === "exec" && last <= to) || (last < to && !reachesEnd(view)) ? 0 : Math.max(amounts.end, 0);
      amounts.grown = amounts.end - before;
      addAmounts(measured.total, amounts);
      measured.groups.push({frame, site, amounts});
    }
  }
  return measured;
}
