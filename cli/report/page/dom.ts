// Text from a trace enters the page only as text nodes.

export type Child = Node | string;

export function byId<Kind extends HTMLElement = HTMLElement>(id: string): Kind {
  return document.getElementById(id) as Kind;
}

export function make<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag, className: string, ...children: Child[]): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  if (className !== "") element.className = className;
  for (const child of children) element.append(child);
  return element;
}

/** The key lets the keyboard's focus find it again after it has been drawn anew. */
export function button(key: string, className: string, action: () => void, ...children: Child[]): HTMLButtonElement {
  const element = make("button", className, ...children);
  element.dataset.key = key;
  element.addEventListener("click", action);
  return element;
}

export function keepingFocus(draw: () => void): void {
  const key = (document.activeElement as HTMLElement | null)?.dataset.key;
  draw();
  if (key === undefined || document.activeElement !== document.body) return;
  document.querySelector<HTMLElement>(`[data-key="${CSS.escape(key)}"]`)?.focus({preventScroll: true});
}

export function copyable(text: string): HTMLElement {
  const copy = button(`copy ${text}`, "", () => {
    void navigator.clipboard.writeText(text).then(() => (copy.textContent = "Copied"));
  }, "Copy");
  return make("span", "copyable", make("code", "", text), copy);
}

export const themeColour = (name: string): string =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
