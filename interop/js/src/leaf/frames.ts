// The "Frames" and "Limits" of docs/wire.md: from bytes to named frames and back.
import { create, fromBinary, toBinary, type MessageInitShape } from '@bufbuild/protobuf'
import * as Digest from 'multiformats/hashes/digest'
import * as varint from 'uint8-varint'
import { Uint8ArrayList } from 'uint8arraylist'
import { FrameSchema, NameSchema, type Frame, type Name } from './gen/gossip_pb.js'

export const maxMessageSize = 1 << 20
export const maxSpans = 2048
const maxHelloBytes = 8 << 10
const maxFrameBytes = maxMessageSize + (80 << 10)
const maxContacts = 16
const maxSlot = 4096
const maxVarintBytes = 5 // no length or size in the protocol needs more

const topicKinds = new Set<unknown>(['request', 'accept', 'disconnect', 'forwardJoin', 'shuffle', 'ask', 'answer'])
const sourceKinds = new Set<unknown>(['data', 'scout', 'graft', 'prune', 'have', 'confirm'])

/** A Violation says that the peer broke the protocol. */
export class Violation extends Error {}

export type FrameInit = MessageInitShape<typeof FrameSchema>

/** A NamedFrame has its slot resolved. The name is empty if the frame has none. */
export type NamedFrame = Frame & { name: Name }

export function sameBytes(a: Uint8Array, b: Uint8Array): boolean {
  return Buffer.compare(a, b) === 0
}

export function encodeFrame(frame: FrameInit): Uint8Array {
  const bytes = toBinary(FrameSchema, create(FrameSchema, frame))
  return Buffer.concat([varint.encode(bytes.length), bytes])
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
  #limit = maxHelloBytes

  get midFrame(): boolean {
    return this.#buffer.length > 0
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
      const frame = decode(this.#buffer.subarray(prefix.length, end))
      this.#buffer.consume(end)
      this.#limit = maxFrameBytes
      yield checked({ ...frame, name: this.#resolve(frame) })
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
      this.#slots.set(slot, create(NameSchema, { topic: Buffer.from(topic), publisher: Buffer.from(publisher), epoch }))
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
  const hasTopic = name.topic.length > 0
  if ((topicKinds.has(kind.case) && !hasTopic) || (sourceKinds.has(kind.case) && !(hasTopic && isPeerId(name.publisher)))) {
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
  return seqs.length % 2 === 0 && seqs.length <= 2 * maxSpans && seqs.every((seq, i) => seq >= (seqs[i - 1] ?? 0n))
}
