// What waits for the reader, and how far it has read.
import type { PeerId } from '@libp2p/interface'
import { peerIdFromMultihash } from '@libp2p/peer-id'
import * as Digest from 'multiformats/hashes/digest'
import { fromNanos, now, wallAt } from './clock.ts'
import type { Mark, Position } from './cursor.ts'
import type { Gap, GossipEvent } from './types.ts'
import { lastSeq, messageCost, type Batch } from './wire/batch.ts'
import { copy } from './wire/bytes.ts'
import type { SourceId } from './wire/names.ts'

/** So many publishers get a lagged gap each. The rest share one. */
const maxLagged = 1024
/** How long the past is held back so that it can be put in order. */
const holdBack = 1000

interface Item {
  event: GossipEvent
  /** Where the event takes the reader. Its time is an instant. */
  mark?: Mark
  /** Having read this, the reader is up to date as of then. */
  heard: number
}

/** A Feed is a bounded queue of events. What it drops is counted in gaps, which are read before the rest. */
export class Feed {
  /** The topic was up to date as of then, by the events that it has given us. */
  heard = -Infinity
  readonly #topic: string
  readonly #position: Position
  readonly #capacity: number
  readonly #authors = new WeakMap<SourceId, PeerId>()
  readonly #dropped = new Map<string, Item>()
  #items: (Item | undefined)[] = []
  #head = 0
  #bytes = 0
  /** The neighbours send the past publisher by publisher. It waits here until then, from its first message on. */
  #heldUntil?: number

  constructor(topic: string, position: Position, capacity: number, awaitsPast: boolean) {
    this.#topic = topic
    this.#position = position
    this.#capacity = capacity
    this.#heldUntil = awaitsPast ? Infinity : undefined
  }

  get isReady(): boolean {
    const held = this.#heldUntil !== undefined && this.#heldUntil < Infinity
    return !held && !this.#isEmpty
  }

  /** Whether a keeper may be asked for more. */
  get hasRoom(): boolean {
    return this.#bytes < this.#capacity / 4
  }

  tell(event: GossipEvent): void {
    this.#push({ event, heard: this.heard })
  }

  /** Adds a batch's messages after a seq. Those without a payload, or above the limit, are rejected. */
  deliver(source: SourceId, batch: Batch, born: number, after: bigint, limit: number): void {
    const { first, time, direct } = batch.header
    const common = { from: this.#author(source), epoch: source.epoch }
    const payloads = batch.entries.map(({ payload, size }) => (size <= limit ? payload : undefined))
    let rejected = 0n
    for (const [i, payload] of payloads.entries()) {
      const seq = first + BigInt(i)
      const place = { mark: direct ? undefined : { source, seq, born }, heard: this.heard }
      if (seq <= after) {
        continue
      }
      if (payload) {
        const event = { type: 'message', topic: this.#topic, ...common, seq, time: new Date(fromNanos(time)), data: copy(payload) } as const
        this.#push({ ...place, event: direct ? { ...event, direct } : event })
        continue
      }
      rejected++
      if (seq === lastSeq(batch) || payloads[i + 1]) {
        this.#push({ ...place, event: { type: 'gap', ...common, count: rejected, reason: 'rejected' } })
        rejected = 0n
      }
    }
  }

  /** Adds a gap that takes the reader to a seq. */
  gap(source: SourceId, reason: Gap['reason'], count: bigint, through?: { seq: bigint; born: number }): void {
    const event = { type: 'gap', from: this.#author(source), epoch: source.epoch, count, reason } as const
    this.#push({ event, mark: through && { source, ...through }, heard: this.heard })
  }

  /** Says that messages may be missing of which not even the publisher is known. */
  doubt(): void {
    this.tell({ type: 'gap', epoch: 0n, count: 0n, reason: 'uncertain' })
  }

  /** Lets the reader have the past, in the order of its publication as far as each publisher's own allows. */
  release(): void {
    if (this.#heldUntil === undefined) {
      return
    }
    this.#heldUntil = undefined
    const latest = new Map<string | undefined, number>()
    const placed = this.#items
      .filter((item) => item !== undefined)
      .map((item) => {
        const author = 'from' in item.event ? item.event.from?.toString() : undefined
        // What is no message goes as early as it can.
        const born = item.event.type === 'message' ? item.mark?.born : undefined
        const place = Math.max(latest.get(author) ?? -Number.MAX_VALUE, born ?? -Infinity)
        latest.set(author, place)
        return { item, place }
      })
    this.#items = placed.sort((a, b) => a.place - b.place).map(({ item }) => item)
    this.#head = 0
  }

  tick(): void {
    if (now() >= (this.#heldUntil ?? Infinity)) {
      this.release()
    }
  }

  take(): GossipEvent | undefined {
    if (!this.isReady) {
      return undefined
    }
    const [dropped] = this.#dropped
    const item = dropped && this.#dropped.delete(dropped[0]) ? dropped[1] : this.#shift()
    if (!item) {
      return undefined
    }
    const { event, mark, heard } = item
    if (mark) {
      this.#position.advance({ ...mark, born: wallAt(mark.born) })
    }
    if (event.type === 'gap' && event.reason === 'uncertain' && !event.from) {
      this.#position.waive(Date.now())
    }
    if (!dropped) {
      this.#position.hear(wallAt(heard))
    }
    return event
  }

  cursor(): Uint8Array {
    if (this.#isEmpty) {
      this.#position.hear(wallAt(this.heard))
    }
    return this.#position.encode()
  }

  get #isEmpty(): boolean {
    return this.#head === this.#items.length && this.#dropped.size === 0
  }

  #push(item: Item): void {
    this.#items.push(item)
    this.#bytes += costOf(item)
    if (item.mark && this.#heldUntil === Infinity) {
      this.#heldUntil = now() + holdBack
    }
    if (!this.hasRoom) {
      this.release()
    }
    // The newest stays, whatever it costs.
    for (let oldest; this.#bytes > this.#capacity && this.#items.length - this.#head > 1 && (oldest = this.#shift()); ) {
      this.#drop(oldest)
    }
  }

  #shift(): Item | undefined {
    const item = this.#items[this.#head]
    this.#items[this.#head++] = undefined
    if (this.#head > this.#items.length / 2) {
      this.#items = this.#items.slice(this.#head)
      this.#head = 0
    }
    this.#bytes -= item ? costOf(item) : 0
    return item
  }

  #drop(item: Item): void {
    const { event, mark } = item
    if (event.type === 'neighbor-up' || event.type === 'neighbor-down') {
      // One peer's events alternate, so two of them cancel out.
      if (!this.#dropped.delete(event.peer.toString())) {
        this.#dropped.set(event.peer.toString(), item)
      }
    } else if (event.type === 'caught-up') {
      this.#dropped.set(event.type, item)
    } else if (event.type === 'gap' && event.reason === 'uncertain') {
      this.#dropped.set(event.reason, { ...item, event: { ...event, from: undefined, epoch: 0n, count: 0n } })
    } else {
      const listed = mark && (this.#dropped.has(mark.source.key) || this.#dropped.size < maxLagged) ? mark : undefined
      const key = listed?.source.key ?? 'lagged'
      const before = this.#dropped.get(key)?.event
      const count = (before?.type === 'gap' ? before.count : 0n) + (event.type === 'gap' ? event.count : 1n)
      const whose = listed ? { from: event.from, epoch: event.epoch } : { epoch: 0n }
      this.#dropped.set(key, { ...item, mark: listed, event: { type: 'gap', ...whose, count, reason: 'lagged' } })
    }
  }

  #author(source: SourceId): PeerId {
    const author = this.#authors.get(source) ?? peerIdFromMultihash(Digest.decode(source.publisher))
    this.#authors.set(source, author)
    return author
  }
}

function costOf({ event }: Item): number {
  return messageCost + (event.type === 'message' ? event.data.length : 0)
}
