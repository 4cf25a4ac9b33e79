// "Receiving", "Confirming" and "Doubt" of docs/wire.md, for a peer that relays nothing.
import type { Answer, Data, Have, Scout } from '../gen/gossip_pb.js'
import { fromNanos, instantOf, now, toNanos } from './clock.ts'
import { grace } from './coverage.ts'
import { drift, slack, type Mark } from './cursor.ts'
import type { Feed } from './feed.ts'
import type { Link } from './link.ts'
import { nextStep, type RepairEnv } from './repair.ts'
import { least, most } from './seqs.ts'
import { Source, type Early } from './source.ts'
import { costOf, lastSeq, type Batch } from './wire/batch.ts'
import { sameBytes } from './wire/bytes.ts'
import { sourceId, type SourceId } from './wire/names.ts'

/** As many as a member tracks. Neighbours may name as many again without proof. */
const maxSources = 16_384
const maxEarlyBytes = 8 << 20

export interface InboxEnv extends RepairEnv {
  readonly maxMessageSize: number
  readonly feed: Feed
}

export class Inbox {
  readonly #env: InboxEnv
  /** The verified sources, the longest idle first. */
  readonly #sources = new Map<string, Source>()
  readonly #unverified = new Map<string, Source>()
  /** Those that lack something, and the same by publisher. */
  readonly #waiting = new Set<Source>()
  readonly #epochs = new Map<string, Set<Source>>()
  /** What is missing from before then is no loss: a replay goes only as far as it can. */
  #owedSince: number
  #since: number
  #sinceMoved = false
  #earlyBytes = 0

  constructor(env: InboxEnv, since: number, owedSince: number, marks: Iterable<Mark>) {
    this.#env = env
    this.#since = since
    this.#owedSince = owedSince
    for (const { source: id, seq, born } of marks) {
      const source = new Source(id)
      source.skipTo(seq)
      source.phase = 'flowing'
      source.born = instantOf(born)
      this.#sources.set(id.key, source)
    }
  }

  /** We want what was published since then. It moves past the sources that we forget, so that they do not come again. */
  get since(): number {
    return this.#since
  }

  get isWaiting(): boolean {
    return this.#waiting.size > 0
  }

  /** When we were last up to date with the sources that lack something. */
  get heard(): number {
    return [...this.#waiting].reduce((at, { wait }) => Math.min(at, wait?.heard ?? at), Infinity)
  }

  progress(id: SourceId, seq: bigint): 'had' | 'coming' | 'unknown' {
    const source = this.#find(id)
    return source && source.watermark >= seq ? 'had' : source?.wait && source.named >= seq ? 'coming' : 'unknown'
  }

  /** Returns the fields of an Answer that say what we want. */
  horizon(): Pick<Answer, 'age' | 'clock'> {
    return { age: toNanos(now() - this.#since), clock: toNanos(Date.now()) }
  }

  /** Returns a count of what has been named so far and has yet to be delivered, or told as a gap. */
  backlog(): () => bigint {
    return debtOf([...this.#waiting].map((source) => [source, source.named]))
  }

  /** The same for what one neighbour has offered up to its Answer to our leave. */
  debt(link: Link, { epoch, published, direct }: Answer): () => bigint {
    const offered = debtOf([...this.#waiting].map((source) => [source, source.edges.get(link)?.offered ?? 0n]))
    const own = sourceId(link.peer.toMultihash().bytes, epoch)
    return () => offered() + most(0n, published - (this.#find(own)?.watermark ?? 0n)) + most(0n, direct - link.lastDirect)
  }

  onLinkOpen(link: Link): void {
    for (const source of this.#sources.values()) {
      source.confirm(link)
    }
    // The time that we have spent alone is no reason to give up.
    for (const { wait } of this.#env.links().some((other) => other !== link && other.isOpen) ? [] : this.#waiting) {
      if (wait) {
        wait.since = now()
      }
    }
  }

  onLinkDown(link: Link): void {
    for (const source of [...this.#sources.values(), ...this.#unverified.values()]) {
      if (source.unlink(link)) {
        this.#advance(source)
      }
    }
  }

  /** Tells a leaving neighbour our watermarks, with nothing on offer. */
  seeOff(link: Link): void {
    for (const { id, watermark, edges } of this.#sources.values()) {
      if (watermark > 0n && edges.has(link)) {
        link.send({ case: 'have', value: { low: watermark + 1n, watermark } }, id)
      }
    }
  }

  /** Even a Have of nothing is followed up: the messages may have expired, and be ours to count. */
  onHave(link: Link, id: SourceId, { low, watermark, stuck }: Pick<Have, 'low' | 'watermark' | 'stuck'>): void {
    let source = this.#find(id)
    if (!source && this.#unverified.size < maxSources) {
      this.#unverified.set(id.key, (source = new Source(id)))
    }
    if (source) {
      const edge = source.edge(link)
      edge.stuck = stuck
      edge.offered = low <= watermark ? most(edge.offered, watermark) : edge.offered
      this.#onAnnounced(source, link, watermark)
    }
  }

  onScout(link: Link, id: SourceId, scout: Scout, batch: Batch): void {
    const source = this.#witness(id, batch, now() - fromNanos(scout.age))
    const edge = source.edge(link)
    source.noteStart(scout, batch, scout.expired)
    if (!scout.expired) {
      this.#onAnnounced(source, link, lastSeq(batch))
      return
    }
    edge.claim = most(edge.claim, lastSeq(batch))
    edge.low = edge.dropped ? edge.low : most(edge.low, lastSeq(batch) + 1n)
    this.#advance(source)
  }

  onData(link: Link, id: SourceId, data: Data, batch: Batch): void {
    const born = now() - fromNanos(data.age)
    const source = this.#witness(id, batch, born)
    const edge = source.edge(link)
    const { first } = batch.header
    source.noteStart(data, batch, false)
    const isNews = lastSeq(batch) > source.watermark && this.#fits(source, batch)
    const inOrder = !edge.dropped && (data.skipped || first <= most(edge.low, source.watermark + 1n))
    const kept = this.#keep(source, batch, born)
    edge.stuck &&= lastSeq(batch) <= edge.claim
    edge.claim = most(edge.claim, lastSeq(batch))
    edge.low = inOrder ? most(edge.low, kept ? lastSeq(batch) + 1n : first) : edge.low
    if (!kept) {
      edge.dropped = true
      source.prune(link)
    }
    this.#deliver(source)
    // A publisher pushes to us anyway, so any other feeder would bring a second copy.
    if (isNews && kept && !edge.feeding && (link.publishes(id) || ![...source.edges.values()].some(({ feeding }) => feeding))) {
      source.graft(link)
    }
    for (const other of isNews && edge.feeding ? source.edges.keys() : []) {
      if (other !== link) {
        source.prune(other)
      }
    }
    this.#advance(source)
  }

  /** Takes a keeper's batch. If the keeper is complete, nothing that we are owed comes before its first of a source. */
  onStored(id: SourceId, batch: Batch, born: number, complete: boolean): void {
    const source = this.#witness(id, batch, born)
    const { first } = batch.header
    if (source.phase === 'named' && (born < this.#since || first === 1n || complete)) {
      source.begin(born < this.#since ? lastSeq(batch) + 1n : first)
    }
    // What neighbours offer is younger than what is stored before it, so they can fill only a recent hole.
    if (lastSeq(batch) > source.watermark && (born < now() - 2 * slack || source.edges.size === 0)) {
      this.#keep(source, batch, born, Infinity)
      while (lastSeq(batch) > source.watermark) {
        this.#giveUp(source)
      }
    } else {
      this.#keep(source, batch, born)
    }
    this.#advance(source)
  }

  onDirect(link: Link, id: SourceId, batch: Batch): void {
    const { feed, maxMessageSize } = this.#env
    const { first } = batch.header
    if (link.publishes(id) && first > link.lastDirect) {
      link.lastDirect = lastSeq(batch)
      feed.deliver(id, batch, now(), 0n, maxMessageSize)
      const refused = this.#stubsOf(batch).flatMap((seq) => [seq, seq])
      link.send({ case: 'confirm', value: { direct: true, watermark: link.lastDirect, refused } }, id)
    }
  }

  tick(): void {
    for (const source of [...this.#waiting]) {
      this.#advance(source)
    }
    for (const link of this.#sinceMoved ? this.#env.links() : []) {
      if (link.answered) {
        link.send({ case: 'answer', value: this.horizon() })
      }
    }
    this.#sinceMoved = false
  }

  #find(id: SourceId): Source | undefined {
    return this.#sources.get(id.key) ?? this.#unverified.get(id.key)
  }

  #witness(id: SourceId, batch: Batch, born: number): Source {
    const source = this.#find(id) ?? new Source(id)
    source.witness(batch, born)
    this.#unverified.delete(id.key)
    this.#sources.delete(id.key)
    this.#sources.set(id.key, source)
    const [idlest] = this.#sources.values()
    if (idlest && this.#sources.size > maxSources) {
      this.#forget(idlest)
    }
    return source
  }

  #forget(source: Source): void {
    while (source.watermark < (source.top?.seq ?? 0n)) {
      this.#giveUp(source)
    }
    this.#deliver(source)
    for (const link of source.edges.keys()) {
      source.prune(link)
    }
    this.#setWaiting(source, false)
    this.#sources.delete(source.id.key)
    this.#since = Math.max(this.#since, Math.min(source.born + drift, now()))
    this.#sinceMoved = true
    if (source.born > now() - slack && source.born >= this.#owedSince) {
      this.#owedSince = now() + slack
      this.#env.feed.doubt() // Others' messages of that time may still be on their way.
    }
  }

  #onAnnounced(source: Source, link: Link, seq: bigint): void {
    const edge = source.edge(link)
    edge.claim = most(edge.claim, seq)
    // A member that forgets an idle source forgets our Graft with it.
    if (edge.feeding && seq > source.watermark && !edge.stuck && now() > source.askedAt + 2 * grace) {
      source.graft(link)
    }
    this.#advance(source)
  }

  /** Returns the seqs whose payloads we do not take. */
  #stubsOf({ header, entries }: Batch): bigint[] {
    return entries.flatMap(({ payload, size }, i) => (payload && size <= this.#env.maxMessageSize ? [] : [header.first + BigInt(i)]))
  }

  /** Whether a batch comes next, and has every payload that we would take. */
  #fits(source: Source, { header, entries }: Batch): boolean {
    const whole = entries.every(({ payload, size }) => payload !== undefined || size > this.#env.maxMessageSize)
    return source.phase !== 'named' && header.first <= source.watermark + 1n && whole
  }

  /** Puts a batch in line, and reports false if there is no room. */
  #keep(source: Source, batch: Batch, born: number, room = maxEarlyBytes): boolean {
    const { early } = source
    const { first } = batch.header
    if (lastSeq(batch) <= source.watermark) {
      return true
    }
    const index = early.findLastIndex((other) => other.batch.header.first <= first) + 1
    const twin = early[index - 1]
    if (twin?.batch.header.first === first) {
      // Two neighbours may have stripped different payloads. A publisher that signs a seq twice gets its first word.
      if (sameBytes(twin.batch.header.root, batch.header.root)) {
        twin.batch.entries = twin.batch.entries.map((entry, i) => (entry.payload ? entry : (batch.entries[i] ?? entry)))
        this.#earlyBytes += costOf(twin.batch) - twin.cost
        twin.cost = costOf(twin.batch)
      }
      return true
    }
    const passes = this.#fits(source, batch) && !this.#awaitsEarlierEpoch(source)
    if (!passes && this.#earlyBytes >= (index === 0 ? 2 * room : room)) {
      return false
    }
    const cost = costOf(batch)
    early.splice(index, 0, { batch, born, cost })
    this.#earlyBytes += cost
    return true
  }

  /** Delivers the batches that wait for nothing. */
  #deliver(source: Source): void {
    for (let next; (next = source.early[0]); ) {
      const stale = lastSeq(next.batch) <= source.watermark
      if (!stale && (!this.#fits(source, next.batch) || this.#awaitsEarlierEpoch(source))) {
        return
      }
      this.#take(source, next)
      if (source.wait && !stale) {
        source.wait.since = now()
      }
    }
  }

  /** Passes the first early batch to the reader, less what it has had. */
  #take(source: Source, { batch, born, cost }: Early): void {
    source.early.shift()
    this.#earlyBytes -= cost
    if (lastSeq(batch) > source.watermark) {
      this.#env.feed.deliver(source.id, batch, born, source.watermark, this.#env.maxMessageSize)
      for (const seq of this.#stubsOf(batch).filter((seq) => seq > source.watermark)) {
        source.noteMissing(seq, seq)
      }
      source.phase = 'flowing'
      source.watermark = lastSeq(batch)
      source.born = Math.max(source.born, born)
    }
  }

  /** Delivers, asks and gives up, as far as is due. It follows anything that bears on a source. */
  #advance(source: Source): void {
    for (;;) {
      this.#deliver(source)
      const wait = this.#setWaiting(source, source.named > source.watermark)
      const held = source.early.length > 0 && this.#awaitsEarlierEpoch(source)
      const step = wait && !held ? nextStep(this.#env, source, wait) : undefined
      if (step?.do === 'graft') {
        source.graft(step.link)
      }
      if (step?.do !== 'give up') {
        break
      }
      this.#giveUp(source)
    }
    for (const link of this.#env.links()) {
      source.confirm(link)
    }
    if (!source.wait) {
      this.#unverified.delete(source.id.key)
    }
  }

  /** Gives up on the least that lets a source go on, and tells the reader. */
  #giveUp(source: Source): void {
    const { feed } = this.#env
    const { top, watermark } = source
    const [next] = source.early
    if (!top || top.seq <= watermark) {
      // Neighbours have named more than they have proved, or we cannot read the publisher's key.
      feed.doubt()
      source.dropClaims()
      return
    }
    const lows = [...source.edges.values()].flatMap((edge) => (edge.dropped && source.isSpent(edge) ? [edge.low] : []))
    const resumeAt = lows.reduce(least, next?.batch.header.first ?? top.seq + 1n)
    const born = next?.born ?? top.born
    if (source.phase === 'named') {
      this.#beginInDoubt(source, resumeAt, born)
    } else if (next && resumeAt <= watermark + 1n) {
      this.#take(source, next)
    } else {
      feed.gap(source.id, 'expired', resumeAt - 1n - watermark, { seq: resumeAt - 1n, born })
      source.phase = 'flowing'
      source.born = Math.max(source.born, born)
      source.skipTo(resumeAt - 1n)
    }
  }

  /** Begins at the earliest seq to be had, although nobody can say that what precedes it was before our time. */
  #beginInDoubt(source: Source, seq: bigint, born: number): void {
    // A neighbour that names no start knows of nothing before seq since its own horizon.
    const horizons = [...source.edges].flatMap(([link, edge]) => (source.isSpent(edge) ? [link.followedSince] : []))
    const share = source.share ?? { sure: seq, maybe: 1n, prior: Math.min(born, ...horizons) }
    const sure = least(share.sure, seq)
    if (share.maybe < sure && share.prior >= this.#owedSince) {
      this.#env.feed.gap(source.id, 'uncertain', sure - share.maybe, { seq: sure - 1n, born: share.prior })
    }
    source.begin(sure)
  }

  /** A publisher that has restarted is heard out in its earlier epochs first, unless those stand still. */
  #awaitsEarlierEpoch(source: Source): boolean {
    if (source.phase === 'flowing') {
      return false
    }
    const time = source.early[0]?.batch.header.time ?? source.top?.time ?? 0n
    const isEarlier = (other: Source): boolean =>
      other !== source && (!other.top || other.top.time < time) && now() < (other.wait?.since ?? 0) + this.#env.timeout
    return [...(this.#epochs.get(source.id.author) ?? [])].some(isEarlier)
  }

  #setWaiting(source: Source, waiting: boolean): Source['wait'] {
    const { author } = source.id
    if (waiting && !source.wait) {
      source.wait = { since: now(), heard: this.#env.feed.heard }
      this.#waiting.add(source)
      this.#epochs.set(author, (this.#epochs.get(author) ?? new Set<Source>()).add(source))
    } else if (!waiting && source.wait) {
      source.wait = undefined
      this.#waiting.delete(source)
      if (this.#epochs.get(author)?.delete(source) && this.#epochs.get(author)?.size === 0) {
        this.#epochs.delete(author)
      }
    }
    return source.wait
  }
}

function debtOf(goals: [Source, bigint][]): () => bigint {
  return () => goals.reduce((sum, [source, seq]) => sum + (source.wait ? most(0n, seq - source.watermark) : 0n), 0n)
}
