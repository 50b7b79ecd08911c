const KiB = 1024
const MiB = 1024 * KiB

/** Every bound on input. A test checks the table in SPEC.md against them. */
export const limits = {
  frameBytes: 16 * MiB,
  /** Values in one message, and in the body of an answer. Each may take a byte to send and a hundred to hold. */
  messageValues: 131_072,
  answerValues: 1_048_576,
  /** So that a page of records always fits in a frame. */
  recordBytes: 4 * MiB,
  strangerFrameBytes: 64 * KiB,
  strangerLinks: 256,
  /** Frames that a link may carry before its other side has shown that it is a member. */
  strangerFrames: 64,
  linksPerMember: 16,
  /** Incoming connections that have not proved a key yet. */
  handshakes: 1024,
  /** A longer frame leaves in pieces, so that it holds up no shorter one. */
  smallFrameBytes: 4 * KiB,
  /** Then bulk gets a piece, or placements with large specs could keep replication off a slow line for good. */
  controlPiecesInARow: 3,
  /** Frames that wait to leave on one link. */
  unsentBytes: 32 * MiB,
  /** Streams that each side may have open on one link. */
  streamsPerLink: 1024,
  /** Streams that one member may have open to a node. Below `streamsPerLink`, so that one more gets a named refusal. */
  streamsPerMember: 1000,
  /** One message on a stream: its opening request, which may show a workload, or a piece of output or of a file. */
  streamMessageBytes: 2 * MiB,
  /** One block of a compressed stream, as it is sent and once it is inflated. */
  streamBlockBytes: 512 * KiB,
  /** Instances that one `logs` reads at once. */
  followedInstances: 256,
  /** Open connections to one address of `connect` or `forward`. */
  connectionsPerAddress: 512,
  /** Execs that one instance and one host have at once, and the command of one as JSON. */
  execsPerInstance: 64,
  execsPerHost: 512,
  execCommandBytes: 64 * KiB,
  /** One piece of a session's input or output, one line of it in the API, and what may be unacknowledged each way. */
  sessionChunkBytes: 64 * KiB,
  sessionLineBytes: 128 * KiB,
  sessionWindowBytes: 2 * MiB,
  /** Archives that one client may have a peer fetch at once. */
  uploadsPerMember: 8,
  /** A packed folder, with its headers. */
  archiveBytes: 4096 * MiB,
  archiveEntries: 200_000,
  archivePathBytes: 2 * KiB,
  ignoreFileBytes: 1 * MiB,
  /** The chunks in which an archive is stored and sent. Only its last may be smaller. */
  minChunkBytes: 32 * KiB,
  maxChunkBytes: 256 * KiB,
  /** Of the chunks that a scope has sent, how many of the latest are looked at to spare it sending them again. */
  scopeChunks: 250_000,
  /** Archives in chunks that one member may fetch from a node at once. */
  chunkStreamsPerMember: 32,
  /** The scopes that one peer names to another as having sent an archive. */
  archiveSenders: 64,
  /** What a host keeps of one instance's output. */
  outputBytes: 16 * MiB,
  /** Between a daemon and its supervisor: several times what Linux takes as arguments and environment. */
  supervisorLineBytes: 8 * MiB,
  nesting: 32,
  specBytes: 256 * KiB,
  /** The record that proves who wrote a spec, in a version from a client with a scope. */
  proofBytes: 768 * KiB,
  /** Beyond this, the scope that sent an archive longest ago must send it again. */
  scopesPerUpload: 256,
  /** A workload or node file as it is saved, in YAML's tokens, and with its aliases expanded. */
  documentBytes: 2 * MiB,
  documentTokens: 200_000,
  expandedBytes: 16 * MiB,
  /** Values in one workload or node file. */
  documentValues: 32_768,
  /** In one Compose project. */
  composeServices: 256,
  composeMounts: 512,
  /** Errors that one message lists, and after which a file is read no further. */
  problemsShown: 100,
  problemsSought: 500,
  nameLength: 63,
  labels: 64,
  deviceKinds: 64,
  devicesPerKind: 1024,
  /** The ids and labels of a node's devices, as JSON. They are in its node info, which must fit in a handshake. */
  deviceListBytes: 16 * KiB,
  /** Failed hooks that a host remembers, and that are shown for one workload. */
  hookFailures: 256,
  hookFailuresShown: 20,
  /** The nodes that one list in a status names. */
  statusNames: 256,
  /** The hosts that one `run --all` is on at a time, and what its JSON has of each one's stdout and of its stderr. */
  nodesAtOnce: 256,
  keptOutputBytes: 32 * KiB,
  ports: 1000,
  replicas: 10_000,
  /** The names and values of one combination of a `matrix`. */
  combinationBytes: 4 * KiB,
  /** Those that one job has, and those that edits have taken out. A host lists the results of all in one answer. */
  combinationsPerJob: 15_000,
  /** Named in one `restart` or `cancel`. */
  slotsPerChange: 1000,
  instancesPerHost: 10_000,
  members: 10_000,
  addresses: 16,
  chainLength: 64,
  invites: 1000,
  /** Of all peers, open or not. */
  knownInvites: 20_000,
  /** The peers whose addresses one invite holds. */
  invitePeers: 8,
  /** The keys of all labels that invites have fixed. */
  vouchedKeys: 256,
  /** Those that are valid at once, and all that a mesh ever makes. */
  validTokens: 1000,
  tokens: 20_000,
  /** The peers whose addresses one token holds. */
  tokenPeers: 8,
  /** Commands that are connected to one peer with one token, and with any. */
  linksPerToken: 256,
  tokenLinks: 1024,
  /** Prefixes that have or had a quota. */
  quotas: 4096,
  quotaPortRanges: 64,
  /** The blobs of one scope with a quota of storage that are kept although no workload names them. */
  recentUploads: 1024,
  /** What one peer tells another of the queue: lines of like jobs, the nodes of all lines, running jobs, and accounts. */
  queueLines: 256,
  queueNodes: 16_384,
  queueRunning: 1024,
  queueAccounts: 256,
  /** The nodes that one line of jobs has cleared at once. */
  reservations: 64,
  /** Waiting jobs that one listing shows. */
  queueListed: 1000,
  secrets: 10_000,
  secretBytes: 64 * KiB,
  noncesPerMember: 200_000,
  /** One member's open requests, and their bodies. */
  requestsPerMember: 4096,
  requestBytesPerMember: 128 * MiB,
  callsPerNode: 4096,
  /** Calls that each side of a link remembers, so that they can be repeated in short, and the body of one. */
  repeatsPerLink: 16,
  repeatBytes: 256 * KiB,
  /** The long bodies of `place` that a host keeps, so that they need not be sent again. */
  keptBodyBytes: 4 * MiB,
  /** Records or workloads in one message. */
  page: 256,
  pageBytes: 1 * MiB,
  /** The workloads in one survey. For each job a host reads its disk. */
  surveyed: 16_384,
  surveyedJobs: 1024,
  takeoversPerAnswer: 4,
  /** What a compressed page of records or log lines expands to. */
  compressedPageBytes: 256 * KiB,
  /** A page of records that is not compressed, and so not sized to the link. */
  plainPageBytes: 32 * KiB,
  /** Records of which the beginning is kept until the rest arrives. */
  partialRecords: 8,
  /** Announcements of one member whose records are being fetched. */
  announcementsPerMember: 64,
  /** The workloads, and apart from them the decisions, that a node has pruned within the life of a message. */
  prunedRemembered: 200_000,
  /** Records that this release cannot read, and keeps for a later one. */
  unreadableRecords: 4096,
  unreadableBytes: 16 * MiB,
  /** What a node can still write once its disk is full. */
  reserveBytes: 16 * MiB,
  /** One line of a log, and how many go in one message. */
  entryBytes: 4 * MiB,
  entriesPerPage: 1024,
  /** The beginnings of long lines that a witness holds until the rest arrives. */
  begunLineBytes: 16 * MiB,
  /** What a witness mirrors at once, and then in a day, of the log of a member that is not trusted. */
  mirrorBytesPerDay: 1024 * MiB,
  /** The separate runs of earlier entries in one mirror, between which its node had pruned. */
  mirrorGaps: 1024,
  /** The checkpoints in the pruned part of its own log from which a node can still lead a witness on. */
  keptCheckpoints: 256,
  /** Written in one checkpoint. With the log's own that makes 16 signatures, all that a C2SP verifier must accept. */
  noteCosignatures: 15,
  /** A file of an export other than the entries. */
  exportTextBytes: 256 * MiB,
  /** A signed header that is kept as evidence of its sender's log position. */
  positionHeaderBytes: 4 * KiB,
  /** Due times of a schedule that the mesh remembers. */
  scheduleHistory: 20,
  /** The latest generations of a workload that a peer keeps, and their signed versions together. */
  keptGenerations: 20,
  keptGenerationBytes: 4 * MiB,
  /** Members, tokens and users whose refused requests are counted apart at one time. */
  refusedActors: 64,
  /** Closed decisions that one listing shows. */
  decisionHistory: 1000,
  /** A JSON request to the API. */
  requestBytes: 16 * MiB,
  /** The workloads of one request, and the values in all of them. */
  batch: 16_384,
  batchValues: 262_144,
  /** What the API works on at once: the bodies of its open requests, and listings. */
  apiBodyBytes: 64 * MiB,
  apiListings: 64,
  apiConnections: 4096,
  apiConnectionsPerPrincipal: 1024,
  /** The Unix users who share one daemon. */
  sharingUsers: 1024,
  metricsConnections: 64,
  dashboardConnections: 256,
} as const

/** A host answers at once; this allows for its disk. */
const hostAnswerMs = 1000
const callMs = 3 * hostAnswerMs
/** `settle` is the longest request: a `status`, then an `unload`. */
const apiMs = 2 * callMs + hostAnswerMs

/** Each deadline is derived from the one that it waits on. */
export const timing = {
  hostAnswerMs,
  callMs,
  apiMs,
  cliMs: apiMs + callMs,
  /** How often a shared daemon reads who is in its group. */
  groupPollMs: 5000,
  /** Added for each workload of a batch, which is stored in slices while its first workloads are being placed. */
  batchItemMs: 20,
  /** How long one node's frames may keep the daemon busy before the others get their turn. */
  sliceMs: 25,
  heartbeatMs: 1000,
  /** The longest pause on a link between a peer and a host that runs something, and on any link. */
  hostPingMs: 3000,
  idlePingMs: 8000,
  /** Unheard for this long, a link with a heartbeat every second has missed one. */
  quietMs: 1500,
  /** Such a link is closed after this long. Both times grow with a link's pauses and its round trip. */
  silenceMs: 5000,
  /** The longest that a dial may last while it keeps making progress. */
  dialMs: 30_000,
  /** The most that time-outs take a link's round trip to be. */
  longestRoundTripMs: 3000,
  /** A call ends after this long even if it makes progress. The largest record takes about that at 64 kbit/s. */
  longestCallMs: 600_000,
  /** How long a transfer that has begun waits for its next byte, so that it outlasts a link that is cut for a while. */
  transferIdleMs: 300_000,
  /** How long an exec outlasts a broken link to its caller, and how long it has between SIGTERM and SIGKILL. */
  execGoneMs: 30_000,
  execGraceMs: 2000,
  /** The least time that CPU use is averaged over, and for which all who ask share one measurement. */
  usageMs: 1000,
  ticketMs: 30_000,
  inventoryMs: 30_000,
  /** How often a node looks whether its own addresses have changed. */
  addressesMs: 5000,
  /** How long an invite is remembered after it has expired. */
  expiredInviteMs: 86_400_000,
  /** A peer drops the link of a token's holder that has been silent for this long. */
  holderSilenceMs: 30_000,
  takeoverMs: 5000,
  /** Appends gather for this long before the witnesses are asked. */
  witnessMs: 4000,
  /** How often a node has its witnesses renew their cosignatures, which shows that its log has not grown. */
  renewalMs: 3_600_000,
  /** The least time between two entries about refused strangers, or in the long run about one member's refused requests. */
  summaryMs: 600_000,
  /** How long a rebooted host waits to hear from a peer before it restarts its services. */
  rebootWaitMs: 10_000,
} as const

/** How long the caller of an attached job may be gone, unless the job says otherwise. */
export const defaultGoneAfter = '30s'
