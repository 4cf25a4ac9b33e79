// The DOM. Text enters it only as text, and the page's security policy forbids any other way.
import type { Delivery, Entry, Line } from './session.ts'
import { plural, shortId } from './words.ts'

const deliveryWords: Record<Delivery, string> = {
  waiting: 'Waiting to send',
  sending: 'Sending…',
  confirmed: '✓ Confirmed',
  unconfirmed: 'May not have arrived',
}

const clock = new Intl.DateTimeFormat(undefined, { timeStyle: 'short' })

export class View {
  readonly #status = byId('status', HTMLElement)
  readonly #list = byId('transcript', HTMLElement)
  readonly #input = byId('text', HTMLInputElement)
  readonly #send = byId('send', HTMLButtonElement)
  readonly #rows = new Map<Entry, HTMLElement>()
  readonly #problems = { connection: '', storage: '', failure: '' }
  #drawing = false

  /** Lets the user speak. If say refuses a text, it returns why, and the text stays in its field. */
  open(topic: string, me: string, say: (text: string) => string | undefined): void {
    document.title = `${topic} · Gossip chat`
    byId('topic', HTMLElement).textContent = topic
    byId('me', HTMLElement).append(speaker(me))

    const input = this.#input
    input.disabled = this.#send.disabled = false
    input.focus()
    const form = byId('composer', HTMLFormElement)
    form.noValidate = true // or one refusal would block the next try
    input.addEventListener('input', () => { input.setCustomValidity('') })
    form.addEventListener('submit', (event) => {
      event.preventDefault()
      if (input.value.trim() === '') return
      input.setCustomValidity(say(input.value) ?? '')
      if (!input.reportValidity()) return
      input.value = ''
      byId('scroller', HTMLElement).scrollTop = 0 // its end, since it is reversed
    })
  }

  showConnection(members: number, everConnected: boolean): void {
    const searching = everConnected ? 'Reconnecting…' : 'Connecting…'
    this.#status.textContent = members > 0 ? `Connected to ${plural(members, 'member')}` : searching
    this.#status.classList.toggle('connected', members > 0)
    if (members > 0) this.showProblem('connection', '')
  }

  /** An empty text takes the problem back. */
  showProblem(kind: 'connection' | 'storage' | 'failure', text: string): void {
    if (this.#problems[kind] === text) return
    this.#problems[kind] = text
    byId('problem', HTMLElement).textContent = Object.values(this.#problems).join(' ').trim()
  }

  showFailure(text: string): void {
    this.#status.textContent = 'Not connected'
    this.#status.classList.remove('connected')
    this.#input.disabled = this.#send.disabled = true
    this.showProblem('failure', text)
  }

  /** Draws once a frame, and touches only rows that changed, so that a screen reader says each once. */
  showTranscript(transcript: readonly Entry[]): void {
    if (this.#drawing) return
    this.#drawing = true
    requestAnimationFrame(() => {
      this.#drawing = false
      const kept = new Set(transcript)
      for (const [entry, row] of this.#rows) {
        if (kept.has(entry)) continue
        row.remove()
        this.#rows.delete(entry)
      }
      for (const entry of transcript) {
        const row = this.#rows.get(entry) ?? this.#list.appendChild('notice' in entry ? element('li', 'notice', entry.notice) : message(entry))
        this.#rows.set(entry, row)
        if ('text' in entry && entry.delivery) this.#showDelivery(row, entry.delivery, entry.text)
      }
    })
  }

  #showDelivery(row: HTMLElement, delivery: Delivery, text: string): void {
    if (row.dataset.delivery === delivery) return
    row.dataset.delivery = delivery
    row.querySelector('.delivery')?.replaceChildren(deliveryWords[delivery])
    if (delivery !== 'unconfirmed') return
    row.appendChild(element('button', 'retry', 'Write it again')).addEventListener('click', () => {
      this.#input.value += text
      this.#input.focus()
    })
  }
}

function message({ from, time, text, delivery }: Line): HTMLElement {
  const when = element('time', '', clock.format(time))
  when.dateTime = new Date(time).toISOString()
  const about = delivery ? [element('b', '', 'You'), when, element('span', 'delivery')] : [speaker(from), when]
  const body = element('p', 'text', text)
  body.dir = 'auto'
  return element('li', delivery ? 'message own' : 'message', element('div', 'about', ...about), body)
}

/** The short ID in a colour of its own, which opens to show the whole one. */
function speaker(id: string): HTMLElement {
  const name = element('summary', '', shortId(id))
  const hue = new TextEncoder().encode(id).reduce((sum, byte) => (sum * 31 + byte) % 360, 0)
  name.style.setProperty('--hue', String(hue))
  return element('details', '', name, element('code', '', id))
}

function element<Tag extends keyof HTMLElementTagNameMap>(tag: Tag, className: string, ...children: (Node | string)[]): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag)
  made.className = className
  made.append(...children)
  return made
}

function byId<T extends HTMLElement>(id: string, type: new () => T): T {
  const found = document.getElementById(id)
  if (!(found instanceof type)) throw new TypeError(`the page has no ${type.name} with the ID ${id}`)
  return found
}
