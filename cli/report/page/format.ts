import {data, stepSeconds} from "./data";

export type Format = (value: number) => string;

export const count: Format = (value) => Math.round(value).toLocaleString("en-US");

export const bytes: Format = (value) => {
  const power = Math.min(6, Math.floor(Math.log2(Math.max(Math.abs(value), 1)) / 10));
  return power === 0 ? `${Math.round(value)} B` : `${(value / 1024 ** power).toFixed(1)} ${" KMGTPE"[power]}iB`;
};

export const signed = (format: Format): Format => (value) =>
  value === 0 ? "0" : `${value > 0 ? "+" : "−"}${format(Math.abs(value))}`;

export const formatOfKey = (key: string): Format => (key.endsWith("_bytes") ? bytes : count);

export const percent: Format = (share) => `${(100 * share).toFixed(1)}%`;

/** What sampling leaves open. */
export const margin = (value: number, error: number): string =>
  (value === 0 || error < value / 100 ? "" : ` ±${Math.min(Math.round(100 * error / value), 100)}%`);

/** In no unit that is far longer than the time that it was seen for. */
export const rate: Format = (perSecond) => {
  const units = ([["s", 1], ["min", 60], ["h", 3600], ["day", 86400]] as const)
    .filter(([, seconds]) => seconds === 1 || seconds <= 4 * (data.to_seconds - data.from_seconds));
  const [unit, length] = units.find(([, seconds]) => perSecond * seconds >= 2 ** 20) ?? units[units.length - 1];
  return `+${bytes(perSecond * length)}/${unit}`;
};

/** With enough digits to tell steps apart. */
export const plainSeconds: Format = (seconds) =>
  seconds.toFixed(Math.min(Math.max(Math.ceil(-Math.log10(stepSeconds)), 0), 6));

/** A run of an hour or more is told by the clock. */
export const usesClock = data.to_seconds >= 3600;

export const time: Format = (seconds) => usesClock
  ? new Date(1000 * (data.start_unix_seconds + seconds)).toLocaleString("en-GB",
    {weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", second: "2-digit"})
  : `${plainSeconds(seconds)} s`;
