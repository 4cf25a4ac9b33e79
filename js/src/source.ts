// What we know of one publisher's epoch, and of each neighbour's part in it.
import type { Data } from '../gen/gossip_pb.js'
import { fromNanos, now } from './clock.ts'
import type { Link } from './link.ts'
import { least, most, type Span } from './seqs.ts'
import { lastSeq, type Batch } from './wire/batch.ts'
import { maxSpans } from './wire/frames.ts'
import type { SourceId } from './wire/names.ts'

export interface Edge {
  /** The last seq that the neighbour has, or has scouted. */
  claim: bigint
  /** The last that a Have of its has offered. */
  offered: bigint
  /** It has nothing more for us below this. */
  low: bigint
  /** From our Graft to our Prune. */
  feeding: boolean
  /** We had no room for a batch of its, so the next Graft asks for everything again. */
  dropped: boolean
  stuck: boolean
  confirmed: bigint
}

/** A batch that waits for its turn. */
export interface Early {
  batch: Batch
  born: number
  cost: number
}

/** The neighbours' word on where we begin: surely at sure, and perhaps as early as maybe. */
interface Share {
  sure: bigint
  maybe: bigint
  /** The message before sure was published by then. */
  prior: number
}

export type Start = Pick<Data, 'start' | 'doubt' | 'priorAge'>

export class Source {
  readonly id: SourceId
  readonly edges = new Map<Link, Edge>()
  /** In rising order. */
  readonly early: Early[] = []

  /** 'named' until we know where we begin, and 'flowing' once the reader has been told anything. */
  phase: 'named' | 'begun' | 'flowing' = 'named'
  /** We need nothing up to here. Only a verified header moves it. */
  watermark = 0n
  /** When that message was published, at the latest. */
  born = -Infinity
  share?: Share
  /** The highest verified header. */
  top?: { seq: bigint; time: bigint; born: number }
  askedAt = -Infinity
  /** While something is missing: since when we have waited for the next batch, and when we were last up to date. */
  wait?: { since: number; heard: number }
  /** What we lack below the watermark, in rising order. */
  readonly #missing: Span[] = []
  #lostClaim = 0n

  constructor(id: SourceId) {
    this.id = id
  }

  /** The last seq that anyone has named. */
  get named(): bigint {
    return [...this.edges.values()].reduce((seq, { claim }) => most(seq, claim), most(this.#lostClaim, this.top?.seq ?? 0n))
  }

  /** Reports whether a link that has ended had a part in the source. What it has named stays missing. */
  unlink(link: Link): boolean {
    const edge = this.edges.get(link)
    if (edge) {
      // One that leaves also names what was before our time.
      this.#lostClaim = most(this.#lostClaim, link.leaving && this.phase === 'named' ? edge.offered : edge.claim)
    }
    return this.edges.delete(link)
  }

  dropClaims(): void {
    this.#lostClaim = 0n
    for (const edge of this.edges.values()) {
      edge.claim = edge.offered = 0n
    }
  }

  edge(link: Link): Edge {
    const edge = this.edges.get(link) ?? { claim: 0n, offered: 0n, low: 0n, feeding: false, dropped: false, stuck: false, confirmed: 0n }
    this.edges.set(link, edge)
    return edge
  }

  /** Whether a neighbour has shown that it cannot supply what comes next. */
  isSpent({ low }: Edge): boolean {
    return low > this.watermark + 1n
  }

  witness(batch: Batch, born: number): void {
    if (lastSeq(batch) > (this.top?.seq ?? 0n)) {
      this.top = { seq: lastSeq(batch), time: batch.header.time, born }
    }
  }

  /** Takes a neighbour's word for where we begin. That is unsigned, so the header that it came with must bear it out. */
  noteStart({ start, doubt, priorAge }: Start, batch: Batch, expired: boolean): void {
    const { first } = batch.header
    const sure = start === 0n && first === 1n ? 1n : start
    const maybe = sure - least(doubt, sure - 1n)
    if (this.phase !== 'named' || sure === 0n || sure > lastSeq(batch) + 1n || (maybe > first && !expired)) {
      return
    }
    const claim = { sure, maybe, prior: priorAge === 0n ? -Infinity : now() - fromNanos(priorAge) }
    const best = this.share && this.share.sure <= sure ? this.share : claim
    this.share = { ...best, maybe: most(maybe, this.share?.maybe ?? 0n) }
    const lowest = least(best.sure, expired ? best.sure : first)
    if (this.share.maybe >= lowest) {
      this.begin(lowest)
    }
  }

  begin(seq: bigint): void {
    this.phase = 'begun'
    this.skipTo(seq - 1n)
  }

  /** Moves the watermark over messages that we do not have. */
  skipTo(seq: bigint): void {
    if (seq > this.watermark) {
      this.noteMissing(this.watermark + 1n, seq)
      this.watermark = seq
    }
  }

  /** With too many spans the oldest two become one, which only claims less than we hold. */
  noteMissing(first: bigint, last: bigint): void {
    const latest = this.#missing.at(-1)
    if (latest?.[1] === first - 1n) {
      latest[1] = last
    } else if (this.#missing.push([first, last]) > maxSpans / 16) {
      const [oldest, next] = this.#missing
      if (oldest && next) {
        this.#missing.splice(0, 2, [oldest[0], next[1]])
      }
    }
  }

  graft(link: Link): void {
    const edge = this.edge(link)
    link.send({ case: 'graft', value: { watermark: this.watermark, resend: edge.dropped } }, this.id)
    edge.feeding = true
    edge.dropped = false
    this.askedAt = now()
  }

  prune(link: Link): void {
    const edge = this.edge(link)
    if (edge.feeding) {
      edge.feeding = false
      link.send({ case: 'prune', value: {} }, this.id)
    }
  }

  /** Tells a neighbour our watermark if it waits for that: the publisher, a feeder, or one that leaves. */
  confirm(link: Link): void {
    const isPublisher = link.publishes(this.id)
    if (!link.isOpen || !(isPublisher || link.leaving || this.edges.get(link)?.feeding)) {
      return
    }
    const edge = this.edge(link)
    const { confirmed } = edge
    if (this.watermark > confirmed) {
      const refused = (isPublisher ? this.#missing : []).flatMap(([first, last]) => (last > confirmed ? [most(first, confirmed + 1n), last] : []))
      edge.confirmed = this.watermark
      link.send({ case: 'confirm', value: { watermark: this.watermark, refused } }, this.id)
    }
  }
}
