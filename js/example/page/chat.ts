// The chat itself. This is the file that uses the package.
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import type { Multiaddr } from '@multiformats/multiaddr'
import { CursorError, type Gossip, type GossipEvent, type Topic } from 'js-libp2p-gossip'

import { type Entry, type Line, saveSession, type Session } from './session.ts'
import type { View } from './view.ts'
import { causeOf, describeGap, readable } from './words.ts'

// Together these keep a saved session within the 5 MB that browsers allow.
export const maxMessageSize = 4096
const maxEntries = 500
const maxWaiting = 50

// In milliseconds.
const replay = 60_000
const saveDelay = 250
const patience = 5000

export class Chat {
  readonly #session: Session
  readonly #view: View
  readonly #topic: Topic
  readonly #me: string
  #everConnected = false
  #sending = false
  #saveTimer: ReturnType<typeof setTimeout> | undefined

  constructor(service: Gossip, bootstrap: Multiaddr[], session: Session, view: View) {
    this.#session = session
    this.#view = view
    this.#me = peerIdFromPrivateKey(session.key).toString()
    try {
      this.#topic = service.join(session.topic, session.cursor ? { bootstrap, resume: session.cursor } : { bootstrap, replay })
    } catch (error) {
      if (!(error instanceof CursorError)) throw error
      // No replay here, which would repeat the end of the transcript.
      this.#topic = service.join(session.topic, { bootstrap })
      this.#add({ notice: 'The saved position was unusable, so messages may be missing here.' })
    }
  }

  /** Runs for as long as the page is open. */
  async run(): Promise<void> {
    this.#view.open(this.#session.topic, this.#me, (text) => this.#say(text))
    this.#view.showTranscript(this.#session.transcript)
    this.#showConnection()
    // A phone may discard a hidden page with no pagehide.
    for (const type of ['pagehide', 'visibilitychange']) {
      addEventListener(type, () => { this.#save() })
    }
    void this.#sendWaiting()
    void this.#explainSlowStart()
    for await (const event of this.#topic) this.#handle(event)
  }

  #handle(event: GossipEvent): void {
    switch (event.type) {
      case 'message':
        // Our own lines have been in the transcript since they were typed.
        if (!event.from.equals(this.#me)) {
          this.#add({ from: event.from.toString(), time: event.time.getTime() || Date.now(), text: readable(event.data) })
        }
        break
      case 'gap':
        this.#add({ notice: describeGap(event) })
        break
      case 'neighbor-up':
      case 'neighbor-down':
        this.#showConnection()
        break
      case 'caught-up':
        break
    }
  }

  #showConnection(): void {
    const members = this.#topic.neighbors().length
    this.#everConnected ||= members > 0
    this.#view.showConnection(members, this.#everConnected)
  }

  async #explainSlowStart(): Promise<void> {
    try {
      await this.#topic.waitNeighbors(1, { signal: AbortSignal.timeout(patience) })
    } catch (error) {
      this.#view.showProblem('connection', `No member has let this page in yet, and it keeps trying. (${causeOf(error)})`)
    }
  }

  /** Queues a line of ours, or returns why it cannot. */
  #say(text: string): string | undefined {
    const size = new TextEncoder().encode(text).length
    if (size > maxMessageSize) return `This message has ${size} bytes, and the limit is ${maxMessageSize}.`
    if (this.#waiting().length >= maxWaiting) return `${maxWaiting} messages are waiting to be sent already.`
    this.#add({ from: this.#me, time: Date.now(), text, delivery: 'waiting' })
    void this.#sendWaiting()
    return undefined
  }

  #waiting(): Line[] {
    return this.#session.transcript.filter((entry) => 'text' in entry).filter((line) => line.delivery === 'waiting')
  }

  // A reload loses what the topic has queued, and nothing tells afterwards
  // whether it arrived. So lines wait in the transcript, and go one at a time:
  // a reload then leaves at most one in doubt.
  async #sendWaiting(): Promise<void> {
    if (this.#sending) return
    this.#sending = true
    for (let line = this.#waiting()[0]; line; line = this.#waiting()[0]) {
      try {
        await this.#topic.waitNeighbors(1)
        line.delivery = 'sending'
        this.#save() // first, or a reload could send it twice
        this.#changed()
        await this.#topic.publish(new TextEncoder().encode(line.text))
        await this.#topic.flush()
        line.delivery = 'confirmed'
      } catch {
        line.delivery = 'unconfirmed'
      }
      this.#changed()
    }
    this.#sending = false
  }

  #add(entry: Entry): void {
    const { transcript } = this.#session
    if (transcript.push(entry) > maxEntries) {
      const oldestSettled = transcript.findIndex((old) => 'notice' in old || (old.delivery !== 'waiting' && old.delivery !== 'sending'))
      transcript.splice(oldestSettled, 1)
    }
    this.#changed()
  }

  #changed(): void {
    this.#view.showTranscript(this.#session.transcript)
    this.#saveTimer ??= setTimeout(() => { this.#save() }, saveDelay)
  }

  // The cursor and the transcript are one write, so they always agree: whatever
  // came after the last save comes again, and nothing from before it does.
  #save(): void {
    clearTimeout(this.#saveTimer)
    this.#saveTimer = undefined
    try {
      saveSession({ ...this.#session, cursor: this.#topic.cursor() })
      this.#view.showProblem('storage', '')
    } catch (error) {
      this.#view.showProblem('storage', `A reload will start afresh, since this tab cannot save: ${causeOf(error)}`)
    }
  }
}
