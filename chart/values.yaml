# See docs/containers.md. Nothing runs until one of the three parts is enabled.

image: "" # built from HMR's Dockerfile, and pushed to a registry of your own
imagePullPolicy: IfNotPresent
imagePullSecrets: []
# For the scheduler's and the party's state. It must be block storage: HMR refuses NFS and the like.
storageClass: ""

scheduler:
  enabled: false
  host: "" # the name by which the parties reach its Service, on ports 7400 and 7401
  parties: []
  initArgs: [] # more flags for `hmr init`, which runs once
  args: [] # more flags for `hmr scheduler`
  serviceType: ClusterIP
  storage: 1Gi
  resources:
    requests: {cpu: 100m, memory: 128Mi}

party:
  enabled: false
  invitationSecret: "" # a Secret with the key party.invite
  settings: "" # the text of its settings file
  dataClaim: "" # a volume with its files, which appears read-only at /data
  envSecret: "" # a Secret whose keys become environment variables, such as DB_PASSWORD
  args: [] # more flags for `hmr party`
  storage: 5Gi
  resources:
    requests: {cpu: "1", memory: 1Gi}

server:
  enabled: false
  modelClaim: "" # a volume with the model, which appears read-only at /model
  modelFile: model.hmr
  tokenSecret: "" # a Secret with the key token
  tlsSecret: "" # a Secret of the type kubernetes.io/tls
  args: [] # more flags for `hmr serve`
  replicas: 1 # with more, an upgrade has no gap, and the claim must be one that several nodes can mount
  serviceType: ClusterIP
  resources:
    requests: {cpu: 250m, memory: 512Mi}
