// "Private topics" of docs/wire.md, and the names of sources.
import type { PeerId } from '@libp2p/interface'
import { hkdf } from '@noble/hashes/hkdf.js'
import { hmac } from '@noble/hashes/hmac.js'
import { sha256 } from '@noble/hashes/sha2.js'
import { concat, copy, hex, prefixed, utf8 } from './bytes.ts'

const minSecretBytes = 16

/** Names is what a topic is called outside the node. */
export class Names {
  /** The name that signatures cover. A private topic's is never sent. */
  readonly signed: Uint8Array
  readonly #key?: Uint8Array

  constructor(topic: string, secret?: Uint8Array) {
    this.signed = utf8(topic)
    if (typeof topic !== 'string' || !topic.isWellFormed()) {
      throw new TypeError("a topic's name must be a well-formed string")
    }
    if (this.signed.length < 1 || this.signed.length > 255) {
      throw new RangeError(`a topic's name has 1 to 255 bytes, not ${this.signed.length}`)
    }
    if (secret === undefined) {
      return
    }
    if (!(secret instanceof Uint8Array) || secret.length < minSecretBytes) {
      throw new RangeError(`the secret must be a Uint8Array of at least ${minSecretBytes} random bytes`)
    }
    const derived = hkdf(sha256, secret, utf8('libp2p-gossip-tree/secret/1'), this.signed, 48)
    this.#key = derived.subarray(0, 32)
    this.signed = utf8(hex(derived.subarray(32)))
  }

  /** Returns the name in the frames that one peer sends to another. */
  wire(from: PeerId, to: PeerId): Uint8Array {
    if (!this.#key) {
      return this.signed
    }
    const pair = concat(prefixed(from.toMultihash().bytes), prefixed(to.toMultihash().bytes))
    return utf8(hex(hmac(sha256, this.#key, pair).subarray(0, 16)))
  }
}

/** A SourceId names one publisher's epoch. */
export interface SourceId {
  readonly publisher: Uint8Array
  readonly epoch: bigint
  /** These are for maps: one of the publisher, and one of the two together. */
  readonly author: string
  readonly key: string
}

export function sourceId(publisher: Uint8Array, epoch: bigint): SourceId {
  const author = hex(publisher)
  return { publisher: copy(publisher), epoch, author, key: `${author}/${epoch}` }
}
