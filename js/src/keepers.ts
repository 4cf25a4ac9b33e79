// "Keeping" of docs/wire.md, for a reader: what the neighbours no longer hold comes from a keeper's disk.
import type { PeerId } from '@libp2p/interface'
import type { Page, Stored } from '../gen/gossip_pb.js'
import { fromNanos, now, toNanos } from './clock.ts'
import type { Context } from './context.ts'
import { costOf, type Batch } from './wire/batch.ts'
import { randomId } from './wire/bytes.ts'
import type { Channel } from './wire/channel.ts'
import { maxBatchBytes } from './wire/frames.ts'
import type { SourceId } from './wire/names.ts'
import type { Addressee } from './wire/records.ts'

const maxKeepers = 8
const pageBytes = 256 << 10
const busyPause = 200
/** A keeper must send this many bytes in a millisecond, or it could keep us from what is live by a trickle. */
const leastRate = 4

export interface KeepersEnv {
  /** Whether the reader can take another batch. */
  hasRoom(): boolean
  onStored(source: SourceId, batch: Batch, born: number, complete: boolean): void
  /** A keeper has supplied all that was published between two times. */
  onSupplied(from: number, until: number): void
}

/** A Scan reads all that keepers have stored since a time, from one after another until one has everything. */
interface Scan {
  readonly from: number
  readonly startedAt: number
  readonly untried: Addressee[]
  reading?: Reading
}

/** A scan's part with one keeper. */
interface Reading {
  readonly keeper: Addressee
  readonly id: bigint
  channel?: Channel
  /** Where the next page begins. There is none after the last. */
  after?: bigint
  asking: boolean
  /** Batches that the last Page has announced and that have yet to come. */
  expected: number
  /** Those that wait for the reader, and the size of their frames. As events, a page can outgrow any buffer. */
  readonly held: { source: SourceId; batch: Batch; born: number; complete: boolean; size: number }[]
  heldBytes: number
  complete: boolean
  askAt: number
  /** Up to when its batches, or the reader's pace, account for the time. */
  fruitAt: number
}

export class Keepers {
  readonly #context: Context
  readonly #env: KeepersEnv
  readonly #known = new Map<string, Addressee>() // the one that we last heard of comes last
  #scan?: Scan
  #done?: { from: number; at: number }

  constructor(context: Context, env: KeepersEnv) {
    this.#context = context
    this.#env = env
  }

  get isScanning(): boolean {
    return this.#scan !== undefined
  }

  needs(peer: PeerId): boolean {
    return this.#scan?.reading?.keeper.peer.equals(peer) ?? false
  }

  learn(keeper: Addressee): void {
    const key = keeper.peer.toString()
    this.#known.delete(key)
    this.#known.set(key, keeper)
    const [oldest] = this.#known.keys()
    if (oldest !== undefined && this.#known.size > maxKeepers) {
      this.#known.delete(oldest)
    }
  }

  /** Reports whether a scan may yet bring what was published since a time, and found missing at another. */
  ask(from: number, noticedAt: number): boolean {
    const tried = this.#done && this.#done.from <= from && this.#done.at >= noticedAt
    if (!this.#scan && !tried && this.#known.size > 0) {
      this.#scan = { from, startedAt: now(), untried: [...this.#known.values()] }
      this.#context.wake()
    }
    return this.isScanning
  }

  onPage(channel: Channel, { id, count, next, complete, busy }: Page): void {
    const scan = this.#scan
    const reading = scan?.reading
    if (!scan || reading?.channel !== channel || reading.id !== id || !reading.asking) {
      return
    }
    reading.asking = false
    if (busy) {
      reading.askAt = now() + busyPause
      return
    }
    reading.complete &&= now() - fromNanos(complete) <= scan.from
    reading.expected = count
    reading.after = next === 0n ? undefined : next
  }

  onStored(channel: Channel, source: SourceId, { id, age }: Stored, size: number, batch?: Batch): void {
    const reading = this.#scan?.reading
    if (reading?.channel !== channel || reading.id !== id || reading.expected === 0) {
      return
    }
    reading.expected--
    reading.complete &&= batch !== undefined
    if (batch && !batch.header.direct) {
      reading.fruitAt = Math.min(now(), reading.fruitAt + costOf(batch) / leastRate)
      reading.held.push({ source, batch, born: now() - fromNanos(age), complete: reading.complete, size })
      reading.heldBytes += size
      this.#pass(reading)
    }
  }

  /** A keeper says Goodbye to one that has not asked for a while, as behind a slow reader. The next page takes a new stream. */
  onStreamEnd(channel: Channel, error?: Error): void {
    const reading = this.#scan?.reading
    if (reading?.channel !== channel) {
      return
    }
    if (reading.expected > 0 || (error && reading.asking)) {
      this.#hangUp()
    } else {
      reading.channel = undefined
      reading.asking = false
      reading.askAt = now() + busyPause
    }
  }

  tick(): void {
    const scan = this.#scan
    if (!scan) {
      return
    }
    const { reading } = scan
    if (!reading) {
      const keeper = scan.untried.pop()
      if (keeper) {
        const page = { after: 0n, asking: false, expected: 0, held: [], heldBytes: 0 }
        scan.reading = { ...page, keeper, id: randomId(), complete: true, askAt: -Infinity, fruitAt: now() }
      } else {
        this.stop()
      }
      return
    }
    this.#pass(reading)
    const { after, held } = reading
    const idle = !reading.asking && reading.expected === 0 && held.length === 0
    if (idle && after === undefined && reading.complete) {
      this.#env.onSupplied(scan.from, scan.startedAt)
      this.stop()
    } else if (held.length > 0 || (idle && after !== undefined && !this.#env.hasRoom())) {
      reading.fruitAt = now()
    } else if ((idle && after === undefined) || now() > reading.fruitAt + 6 * this.#context.timeout) {
      this.#hangUp()
    } else if (idle && now() >= reading.askAt) {
      void this.#fetch(scan, reading)
    }
  }

  stop(): void {
    this.#hangUp()
    if (this.#scan) {
      this.#done = { from: this.#scan.from, at: now() }
      this.#scan = undefined
    }
  }

  /** Hands on the batches that the reader has room for, and those beyond what we have asked for. */
  #pass(reading: Reading): void {
    const limit = 2 * pageBytes + maxBatchBytes + this.#context.maxMessageSize
    for (let next; (this.#env.hasRoom() || reading.heldBytes > limit) && (next = reading.held.shift()); ) {
      reading.heldBytes -= next.size
      this.#env.onStored(next.source, next.batch, next.born, next.complete)
    }
  }

  async #fetch(scan: Scan, reading: Reading): Promise<void> {
    const { keeper, id, after } = reading
    reading.asking = true
    reading.channel = undefined
    const channel = await this.#context.channels.open(keeper).catch(() => undefined)
    if (scan.reading !== reading) {
      if (channel) {
        this.#context.channels.release(channel)
      }
    } else if (channel?.isOpen && channel.speaks('keeping')) {
      reading.channel = channel
      // The keeper counts the age from when it reads this.
      const age = toNanos(now() - scan.from + this.#context.timeout)
      this.#context.send(channel, { case: 'fetch', value: { id, after, age, bytes: pageBytes } })
    } else {
      this.#known.delete(keeper.peer.toString()) // A live one is announced again.
      this.#hangUp()
    }
    this.#context.wake()
  }

  #hangUp(): void {
    const scan = this.#scan
    const channel = scan?.reading && this.#context.channels.with(scan.reading.keeper.peer)
    if (scan) {
      scan.reading = undefined
    }
    if (channel) {
      this.#context.channels.release(channel)
    }
  }
}
