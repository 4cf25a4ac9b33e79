// The "Frames" and "Limits" of docs/wire.md: from bytes to named frames and back.
import { create, fromBinary, toBinary, type MessageInitShape } from '@bufbuild/protobuf'
import * as Digest from 'multiformats/hashes/digest'
import * as varint from 'uint8-varint'
import { Uint8ArrayList } from 'uint8arraylist'
import { FrameSchema, NameSchema, type Frame, type Name } from '../../gen/gossip_pb.js'
import { concat, copy } from './bytes.ts'

export const maxBatchBytes = 256 << 10
export const maxSeq = 2n ** 62n
export const maxSpans = 2048
const maxHelloBytes = 8 << 10
const maxFrameOverhead = 80 << 10
const maxContacts = 16
const maxSlot = 4096
const maxVarintBytes = 5 // no length or size in the protocol needs more

/** The bits of Hello.features that we speak. */
export const Feature = { accounting: 1n, roles: 2n, keeping: 32n, leaf: 64n } as const

const streamKinds = new Set<Kind['case']>([undefined, 'hello', 'progress', 'goodbye', 'ack'])
const sourceKinds = new Set<Kind['case']>([
  'data', 'scout', 'graft', 'prune', 'have', 'confirm', 'notice', 'lack', 'outline', 'holding', 'pull', 'piece', 'stored',
])

/** A Violation says that the peer broke the protocol. */
export class Violation extends Error {
  override readonly name = 'Violation'
}

export type FrameInit = MessageInitShape<typeof FrameSchema>
export type Kind = NonNullable<Exclude<FrameInit, { $typeName: string }>['kind']>

/** A NamedFrame has its slot resolved. The name is empty if the frame has none. */
export type NamedFrame = Frame & { name: Name; size: number }

export function encodeFrame(frame: FrameInit): Uint8Array {
  const bytes = toBinary(FrameSchema, create(FrameSchema, frame))
  return concat(varint.encode(bytes.length), bytes)
}

/** Returns the varint that bytes start with, or undefined if it is incomplete. */
export function peekVarint(bytes: Uint8ArrayList): { value: number; length: number } | undefined {
  for (let length = 1; length <= bytes.length; length++) {
    const byte = bytes.get(length - 1)
    if (length > maxVarintBytes || (byte === 0 && length > 1)) {
      throw new Violation('a varint is too long')
    }
    if (byte < 0x80) {
      return { value: varint.decode(bytes), length }
    }
  }
  return undefined
}

/** A FrameReader decodes one direction of a stream. */
export class FrameReader {
  readonly #buffer = new Uint8ArrayList()
  readonly #slots = new Map<number, Name>()
  readonly #maxFrameBytes: number
  #limit = maxHelloBytes

  constructor(maxMessageSize: number) {
    this.#maxFrameBytes = Math.max(maxMessageSize, maxBatchBytes) + maxFrameOverhead
  }

  /** The bytes that have yet to be yielded as a frame. */
  get heldBytes(): number {
    return this.#buffer.length
  }

  /** Yields the frames that chunk completes. */
  *read(chunk: Uint8Array | Uint8ArrayList): Generator<NamedFrame> {
    this.#buffer.append(chunk)
    for (let prefix; (prefix = peekVarint(this.#buffer)); ) {
      if (prefix.value > this.#limit) {
        throw new Violation(`a frame has ${prefix.value} bytes, and the limit is ${this.#limit}`)
      }
      const end = prefix.length + prefix.value
      if (this.#buffer.length < end) {
        return
      }
      const frame = decode(copy(this.#buffer.subarray(prefix.length, end)))
      this.#buffer.consume(end)
      this.#limit = this.#maxFrameBytes
      yield checked({ ...frame, name: this.#resolve(frame), size: end })
    }
  }

  #resolve({ slot, name }: Frame): Name {
    if (slot === 0) {
      return name ?? create(NameSchema)
    }
    if (slot > maxSlot) {
      throw new Violation(`there is no slot ${slot}`)
    }
    if (name) {
      // A decoded name is a view of its frame, which a slot must not keep alive.
      const { topic, publisher, epoch } = name
      this.#slots.set(slot, create(NameSchema, { topic: copy(topic), publisher: copy(publisher), epoch }))
    }
    const stored = this.#slots.get(slot)
    if (!stored) {
      throw new Violation(`slot ${slot} is empty`)
    }
    return stored
  }
}

function decode(bytes: Uint8Array): Frame {
  try {
    return fromBinary(FrameSchema, bytes, { readUnknownFields: false })
  } catch (cause) {
    throw new Violation('a frame is not protobuf', { cause })
  }
}

function checked(frame: NamedFrame): NamedFrame {
  const { kind, name } = frame
  if (name.topic.length > 255 || name.publisher.length > 64) {
    throw new Violation('a name is too long')
  }
  if ((!streamKinds.has(kind.case) && name.topic.length === 0) || (sourceKinds.has(kind.case) && !isPeerId(name.publisher))) {
    throw new Violation(`a frame of kind ${String(kind.case)} lacks its name`)
  }
  if ((kind.case === 'disconnect' || kind.case === 'shuffle') && kind.value.contacts.length > maxContacts) {
    throw new Violation(`a frame has ${kind.value.contacts.length} contacts`)
  }
  if (kind.case === 'confirm' && !areSpans(kind.value.refused)) {
    throw new Violation(`a Confirm refuses something other than up to ${maxSpans} rising spans`)
  }
  return frame
}

function isPeerId(bytes: Uint8Array): boolean {
  try {
    Digest.decode(bytes)
    return true
  } catch {
    return false
  }
}

function areSpans(seqs: bigint[]): boolean {
  const rises = (seq: bigint, i: number): boolean => seq <= maxSeq && seq >= (seqs[i - 1] ?? 0n) + (i % 2 === 0 ? 1n : 0n)
  return seqs.length % 2 === 0 && seqs.length <= 2 * maxSpans && seqs.every(rises)
}
