"""The Helm chart, installed in a real API server. There is no kubelet, so podman runs the pods that were made."""

import base64
import json
import os
import shutil
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

import hmr
from hmr_common.net.certificates import Authority
from tests.containers.programs import IMAGE, answers, call, listing, succeeds
from tests.support.clinic import engine as database
from tests.support.clinic import records
from tests.support.data import ROOT, ring, three, wait_for, write

TOKEN = "a-token-of-some-length"


@pytest.fixture
def cluster(processes, monkeypatch):
    own = Authority.create().issue("localhost")
    files = {"own.pem": own.certificate, "own.key": own.key, "ca.pem": own.authority}
    for name, content in (files | {"tokens.csv": f"{TOKEN},admin,1,system:masters\n"}).items():
        Path(name).write_text(content)
    processes.start(["etcd", "--data-dir=etcd", "--unsafe-no-fsync"])
    flags = """
        --etcd-servers=http://127.0.0.1:2379 --tls-cert-file=own.pem --tls-private-key-file=own.key
        --token-auth-file=tokens.csv --service-account-key-file=own.pem --service-account-issuer=https://localhost
        --service-account-signing-key-file=own.key --service-cluster-ip-range=10.96.0.0/24
        --advertise-address=10.99.0.1 --bind-address=127.0.0.1 --endpoint-reconciler-type=none
    """
    server = processes.start(["kube-apiserver", *flags.split()])
    for name, value in {"KUBECONFIG": Path("config").absolute(), "IMAGE": IMAGE, "HMR_TOKEN": TOKEN}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("HOME", str(Path.cwd()))
    call("kubectl", "config", "set-cluster", "own", "--server=https://localhost:6443", "--certificate-authority=ca.pem")
    call("kubectl", "config", "set-credentials", "admin", f"--token={TOKEN}")
    call("kubectl", "config", "set-context", "own", "--cluster=own", "--user=admin")
    call("kubectl", "config", "use-context", "own")
    wait_for(lambda: server.poll() is not None or succeeds("kubectl", "get", "namespace", "default"))
    assert server.poll() is None, server.output()
    processes.start(["kube-controller-manager", "--kubeconfig=config", "--leader-elect=false", "--secure-port=0"])
    call("kubectl", "label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    Path("chart").symlink_to(ROOT / "chart")
    return own


def objects(*selection):
    return json.loads(call("kubectl", "get", *selection, "--output=json"))["items"]


def volume(claim):
    """A real cluster's `fsGroup` would open it to the pod."""
    succeeds("podman", "volume", "create", claim)
    path = Path(call("podman", "volume", "inspect", "--format={{.Mountpoint}}", claim).strip())
    os.chown(path, 1000, 1000)
    return path


def for_podman(pod, path):
    """Write the pod, around the faults of podman 4.3. Returns its secrets, as podman takes them."""
    pod["spec"]["restartPolicy"] = "Never"  # it would restart an init container for ever
    stored = {each["metadata"]["name"]: each["data"] for each in objects("secrets")}
    names = [each["secretRef"]["name"] for each in pod["spec"]["containers"][0].get("envFrom", ())]
    secrets = {name: stored[name] for name in names}
    for mounted in (each["secret"] for each in pod["spec"]["volumes"] if "secret" in each):
        mounted.setdefault("optional", False)  # it crashes without this
        files = stored[mounted["secretName"]].items()  # it would mount them still encoded
        secrets[mounted["secretName"]] = {"data": {name: base64.b64decode(text).decode() for name, text in files}}
    path.write_text(yaml.safe_dump(pod))
    return secrets


class Pod:
    """The one pod of a release."""

    def __init__(self, release, alias="none"):
        (self.made,) = wait_for(lambda: objects("pods", f"--selector=app.kubernetes.io/instance={release}"), 60)
        (self.container,) = self.made["spec"]["containers"]
        self.name = f"{self.made['metadata']['name']}-{self.container['name']}"
        self._secrets = for_podman(self.made, Path(f"{release}.yaml"))
        self._play = "podman", "kube", "play", f"--network=cluster:alias={alias}", f"{release}.yaml"
        self.start()

    def start(self):
        succeeds("podman", "pod", "rm", "--force", self.made["metadata"]["name"])
        call("podman", "secret", "rm", "--all")
        for name, content in self._secrets.items():
            call("podman", "secret", "create", name, "-", input=json.dumps(content))
        call(*self._play)

    def read(self, path):
        return subprocess.run(["podman", "exec", self.name, "cat", path], capture_output=True).stdout

    def log(self):
        return subprocess.run(["podman", "logs", self.name], capture_output=True, text=True).stderr

    def wait_until(self, condition):
        wait_for(lambda: condition() or not self.is_running(), 120)
        assert self.is_running(), self.log()

    def is_running(self):
        return call("podman", "inspect", "--format={{.State.Running}}", self.name).strip() == "true"

    def pass_probes(self):
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            words = self.container[probe]["exec"]["command"]
            self.wait_until(lambda words=words: succeeds("podman", "exec", self.name, *words))
        assert call("podman", "exec", self.name, "id", "-u").strip() == "1000"
        assert not succeeds("podman", "exec", self.name, "touch", "/var/tmp/file")


def test_the_pods_are_admitted_and_run_from_invitations_to_an_answer(image, cluster):
    call("podman", "network", "create", "cluster")
    assert not succeeds("kubectl", "run", "root", "--image=any")  # the standard is enforced
    call("sh", "-ec", listing("helm install hub"))
    hub = Pod("hub", alias="hub.example")
    hub.pass_probes()

    frames = three()
    write({"north": frames["north"]}, volume("north-data"))
    frames["south"].to_sql("cases", database(f"sqlite:///{volume('south-data')}/south.db"), index_label="id")
    Path("north.toml").write_text('data = "/data/north.csv"\n')
    Path("south.toml").write_text('data = "sqlite:////data/${FILE}"\nquery = "SELECT * FROM cases"\nkey = "id"\n')
    call("kubectl", "create", "secret", "generic", "south-env", "--from-literal=FILE=south.db")
    parties = []
    for name, more in (("north", ""), ("south", " --set party.envSecret=south-env")):
        Path(f"{name}.invite").write_bytes(hub.read(f"federation/invitations/{name}.invite"))
        call("sh", "-ec", listing("helm install north").replace("north", name).strip() + more)
        parties.append(Pod(name))
    for party in parties:
        party.pass_probes()
        party.wait_until(lambda party=party: party.read("state/result.json"))
    (model,) = {party.read("state/model.hmr") for party in parties}

    for pod in (hub, parties[0]):  # a new pod finds its state on the volume
        pod.start()
        pod.pass_probes()
    parties[0].wait_until(lambda: '"resumed": true' in parties[0].log())
    hub.wait_until(lambda: '"event": "finished"' in hub.log())
    hub.pass_probes()
    assert parties[0].read("state/model.hmr") == model

    Path("model.hmr").write_bytes(model)
    shutil.copy("model.hmr", volume("models"))
    call("kubectl", "create", "secret", "tls", "api-tls", "--cert=own.pem", "--key=own.key")
    call("sh", "-ec", listing("helm install api").strip() + ",server.tlsSecret=api-tls")
    api = Pod("api")
    address = call("podman", "inspect", "--format={{.NetworkSettings.Networks.cluster.IPAddress}}", api.name).strip()
    trust = ssl.create_default_context(cadata=cluster.authority)
    trust.check_hostname, trust.verify_flags = False, ssl.VERIFY_DEFAULT
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        url = "{scheme}://{address}:{port}{path}".format(address=address, **api.container[probe]["httpGet"])
        api.wait_until(lambda url=url: answers(url, verify=trust))
    rows, headers = records(ring(seed=1)), {"Authorization": f"Bearer {TOKEN}"}
    with httpx.Client(base_url=f"https://{address}:8000", verify=trust, trust_env=False) as client:
        assert client.post("/predict", json={"rows": rows}).status_code == 401
        found = client.post("/predict", json={"rows": rows}, headers=headers).json()["predictions"]
    assert [each["label"] for each in found] == hmr.load("model.hmr").predict(rows).tolist()

    for service, pod in zip(objects("services", "--selector=app.kubernetes.io/name=hmr"), (api, hub), strict=True):
        assert service["spec"]["selector"].items() <= pod.made["metadata"]["labels"].items()
        assert [p["targetPort"] for p in service["spec"]["ports"]] == [
            p["containerPort"] for p in pod.container["ports"]
        ]


def test_an_upgrade_replaces_pods_that_never_became_ready(cluster):
    """No pod here is ever ready. The release starts as version 0.1.0 of the chart left it."""
    shutil.copytree("chart", "earlier")
    for template in Path("earlier/templates").iterdir():
        lines = template.read_text().replace("Parallel", "OrderedReady").splitlines(keepends=True)
        template.write_text("".join(line for line in lines if "maxSurge" not in line))
    values = (
        "scheduler.enabled=true,scheduler.host=h,scheduler.parties={a},"
        "party.enabled=true,party.settings=x,party.invitationSecret=s,"
        "server.enabled=true,server.modelClaim=m,server.tokenSecret=s"
    )

    def upgrade(chart, image):
        return "helm", "upgrade", "--install", "hub", chart, f"--set=image={image},{values}"

    def wait_for_pods_of(image):
        wait_for(lambda: [pod["spec"]["containers"][0]["image"] for pod in objects("pods")] == [image] * 3, 60)
        return {claim["metadata"]["uid"] for claim in objects("persistentvolumeclaims")}

    call(*upgrade("earlier", "first"))
    claims = wait_for_pods_of("first")
    assert len(claims) == 2
    assert not succeeds(*upgrade("chart", "second"))
    call("sh", "-ec", listing("delete statefulset"))
    for image in ("second", "third"):
        call(*upgrade("chart", image))
        assert wait_for_pods_of(image) == claims


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("scheduler.enabled=true,scheduler.host=h,scheduler.parties={a}", "`image`"),
        ("image=i,scheduler.enabled=true,scheduler.host=h", "scheduler.parties"),
        ("image=i,party.enabled=true,party.settings=x", "party.invitationSecret"),
        ("image=i,server.enabled=true,server.modelClaim=m", "server.tokenSecret"),
    ],
)
def test_a_missing_value_is_named(values, message):
    done = subprocess.run(["helm", "template", ROOT / "chart", "--set", values], capture_output=True, text=True)
    assert done.returncode and message in done.stderr
