// Signatures under the four types of key in the peer ID spec.
import { publicKeyFromProtobuf } from '@libp2p/crypto/keys'
import { p256, p384, p521 } from '@noble/curves/nist.js'
import { sha256 } from '@noble/hashes/sha2.js'
import * as varint from 'uint8-varint'
import { concat, prefixed, sameBytes } from './bytes.ts'

const ecdsaPrefix = Uint8Array.of(0x08, 3, 0x12) // protobuf: type 3, then the tag of the key

/** By the length of a key's DER form, which ends in its point. */
const curves = new Map([
  [91, { curve: p256, pointBytes: 65 }],
  [120, { curve: p384, pointBytes: 97 }],
  [158, { curve: p521, pointBytes: 133 }],
])

/** A key is 'unreadable' if it is the publisher's but this platform cannot use it. That is no fault of the relay. */
export type Verdict = 'signed' | 'forged' | 'unreadable'

/** The key is in protobuf form, or empty if the publisher's ID embeds it. */
export async function checkSignature(publisher: Uint8Array, key: Uint8Array, bytes: Uint8Array, signature: Uint8Array): Promise<Verdict> {
  const encoded = key.length > 0 ? key : publisher.subarray(2)
  if (!sameBytes(peerIdOf(encoded), publisher)) {
    return 'forged'
  }
  const verify = verifierOf(encoded)
  if (!verify) {
    return 'unreadable'
  }
  try {
    return (await verify(bytes, signature)) ? 'signed' : 'forged'
  } catch (error) {
    // RSA needs Web Crypto, which a page has only in a secure context.
    return error instanceof Error && error.name === 'WebCryptoMissingError' ? 'unreadable' : 'forged'
  }
}

function verifierOf(encoded: Uint8Array): ((bytes: Uint8Array, signature: Uint8Array) => boolean | Promise<boolean>) | undefined {
  try {
    if (!sameBytes(encoded.subarray(0, ecdsaPrefix.length), ecdsaPrefix)) {
      const key = publicKeyFromProtobuf(encoded)
      return (bytes, signature) => key.verify(bytes, signature)
    }
    // js-libp2p reads neither ECDSA keys nor their signatures in the forms of the spec.
    const found = curves.get(varint.decode(encoded.subarray(ecdsaPrefix.length)))
    const options = { prehash: false, lowS: false, format: 'der' } as const
    return found && ((bytes, signature) => found.curve.verify(signature, sha256(bytes), encoded.subarray(-found.pointBytes), options))
  } catch {
    return undefined
  }
}

/** A peer ID is a multihash: of the key itself if that is short, else of its SHA-256. */
function peerIdOf(key: Uint8Array): Uint8Array {
  return key.length <= 42 ? concat(Uint8Array.of(0), prefixed(key)) : concat(Uint8Array.of(0x12), prefixed(sha256(key)))
}
