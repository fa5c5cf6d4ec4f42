// What the command has put in the page: the JSON report, and what page_stacks.cpp adds to it.

export const spaces = ["host", "device", "pinned", "mapped"] as const;
export const series = [...spaces, "resident", "huge"] as const;
export type Space = (typeof spaces)[number];

/** The first line is the user's own code. The others are what it was "in", and was called "from". */
export type Site = [relation: string, name: string, place: string][];

/** Each point is a step, and its changes in: bytes held, excess at the step's peak, allocations, their bytes, short lives. */
export type Group = [space: number, frame: number, site: number, points: number[]];

/** Steps count from 1. Step 0 is all that came before. */
export interface History {
  first_step: number;
  steps: number;
  highest: number[][];
  parts: number[];
  groups: Group[];
  growing: Listed[][];
}

export interface Process {
  program: string;
  command: string;
  hostname: string;
  pid: number;
  rank: number | null;
  ending: string;
  is_running: boolean;
  seconds: number;
  start_seconds: number;
  detail_from_seconds: number;
  peak_resident_bytes: number;
  huge_bytes_at_peak: number | null;
  peaks: number[];
  margins_of_allocations: number[];
  leaked_bytes: number;
  failures: number;
  history: History;
}

export type Figures = Record<string, number>;
export type Listed = Figures & {site: Site; uncertainty: Figures};

export interface Shortage {
  process: number;
  seconds: number;
  space: Space;
  device: number;
  size: number;
  site: Site;
  held_bytes: number;
  holders: Listed[];
  cause: string;
  setting: string | null;
}

export interface Holder {
  kind: string;
  label: string;
  detail: string;
  bytes: number;
  uncertainty: Figures;
  site: Site;
}

/** The highest node. Unless it was measured, its peak counts shared pages in each process. */
export interface Job {
  hostname: string;
  is_measured: boolean;
  peak_bytes: number;
  peak_seconds: number;
  parts: Figures;
}

export interface Change {
  peak_bytes: number;
  growth_bytes: number;
}

/** All those with one name. */
export interface Region {
  name: string;
  count: number;
  unfinished: number;
  seconds: number;
  host: Change;
  gpus: (Change & {device: number})[];
  spans: [process: number, from: number, to: number][];
}

interface Totals {
  before: Figures;
  after: Figures;
}

export interface Changed {
  before: number;
  after: number;
  site: Site;
}

export interface Data extends Record<Space, {sites: Record<"growing" | "fallbacks" | "failures", Listed[]>}> {
  command: string[];
  processes: Process[];
  events: number;
  start_unix_seconds: number;
  from_seconds: number;
  to_seconds: number;
  is_whole: boolean;
  resident: {peak_process: number; job?: Job};
  /** Its bytes in each step, if it has several processes. */
  job_steps?: number[];
  opening: string[];
  holders: Holder[];
  regions: Region[];
  out_of_memory: Shortage[];
  advice: {finding: string; setting: string; figure: string; sites: Listed[]}[];
  notes: string[];
  diff?: Record<Space, Totals & {sites: Record<string, Changed[]>}> & {resident: Totals};
  labels: Record<string, string>;
  part_labels: string[];
  steps: number;
  stacks: number;
  cut_stacks: number;
  coarsest_share: number;
  names: string[];
  /** Those that are lines of the user's own Python code. */
  users_names: number[];
  /** Two numbers for each frame of the flame graph. Frame 0 is the root, and a caller comes before its callees. */
  callers_and_names: number[];
  /** Site 0 stands for all the lesser ones. */
  site_lines: Site[];
}

export const data = JSON.parse(document.getElementById("data")?.textContent ?? "") as Data;

export const usedSpaces = spaces.filter((space, index) => space === "host" ||
  data.processes.some((process) => process.history.groups.some((group) => group[0] === index)));

export const stepSeconds = (data.to_seconds - data.from_seconds) / data.steps;
export const startOf = (step: number): number => data.from_seconds + (step - 1) * stepSeconds;
export const stepAt = (seconds: number): number =>
  Math.min(Math.max(1 + Math.floor((seconds - data.from_seconds) / stepSeconds), 1), data.steps);

export function nameOf(process: Process): string {
  return `${process.program} (${process.rank === null ? "" : `rank ${process.rank}, `}pid ${process.pid})`;
}
