// The page's start: a libp2p node with the gossip service, and a chat on one of its topics.
import { identify } from '@libp2p/identify'
import { noise } from '@libp2p/noise'
import { webSockets } from '@libp2p/websockets'
import { yamux } from '@libp2p/yamux'
import { gossip } from 'js-libp2p-gossip'
import { createLibp2p } from 'libp2p'

import { Chat, maxMessageSize } from './chat.ts'
import { openSession } from './session.ts'
import { readSettings } from './settings.ts'
import { View } from './view.ts'
import { causeOf } from './words.ts'

const view = new View()
try {
  const { topic, peers } = await readSettings(new URL(location.href))
  const session = await openSession(topic)
  const local = ['127.0.0.1', 'localhost'].includes(location.hostname)
  const node = await createLibp2p({
    privateKey: session.key,
    transports: [webSockets()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    // In a browser libp2p dials only public /wss addresses, unless it is told otherwise.
    connectionGater: local ? { denyDialMultiaddr: () => false } : {},
    services: { identify: identify(), gossip: gossip({ maxMessageSize }) },
  })
  await new Chat(node.services.gossip, peers, session, view).run()
} catch (error) {
  view.showFailure(causeOf(error))
}
