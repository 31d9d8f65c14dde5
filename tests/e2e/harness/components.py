"""The Kubernetes programs: where they come from, their configuration and their command lines."""

import hashlib
import io
import json
import secrets
import shutil
import tarfile
from pathlib import Path

from tests.e2e.harness.node import API_PORT, NODE, NODE_IP
from tests.e2e.harness.pods import BUSYBOX, SLEEP
from tests.e2e.harness.programs import from_conda, from_debian, run

VERSION = "1.34.3"
DEBIAN = {
    "containerd": "containerd",
    "runc": "runc",
    "etcd": "etcd-server",
    "busybox": "busybox-static",
    "ip": "iproute2",
    "iptables": "iptables",
    "openssl": "openssl",
    "/usr/lib/cni/ptp": "containernetworking-plugins",
}


def install():
    """Returns the directory of the Kubernetes programs."""
    from_debian(DEBIAN)
    packages = [f"kubernetes-{part}={VERSION}" for part in ("server", "node", "client")]
    return from_conda("k8s", "kubelet", *packages).parent


def command_lines(d):
    client = f"--kubeconfig={d}/kubeconfig --leader-elect=false --secure-port=0"
    return {
        # Without progress notices, etcd 3.4 leaves a watch that names no resourceVersion to time out.
        "etcd": "etcd --data-dir=/var/lib/etcd --experimental-watch-progress-notify-interval=1s",
        "containerd": f"containerd --config={d}/containerd.toml",
        "kube-apiserver": "kube-apiserver --etcd-servers=http://127.0.0.1:2379 "
        f"--advertise-address={NODE_IP} "
        f"--tls-cert-file={d}/tls.crt --tls-private-key-file={d}/tls.key --token-auth-file={d}/tokens.csv "
        f"--service-account-key-file={d}/tls.key --service-account-signing-key-file={d}/tls.key "
        "--service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range=10.251.0.0/24 "
        "--authorization-mode=Node,RBAC --allow-privileged --kubelet-preferred-address-types=InternalIP",
        "kube-controller-manager": f"kube-controller-manager {client} --root-ca-file={d}/tls.crt "
        f"--service-account-private-key-file={d}/tls.key --flex-volume-plugin-dir={d}/flex",
        "kube-scheduler": f"kube-scheduler {client}",
        "kubelet": f"kubelet --config={d}/kubelet.json --kubeconfig={d}/kubeconfig "
        f"--hostname-override={NODE} --node-ip={NODE_IP} --v=2",
    }


def kubeconfig(d, token):
    server = {"server": f"https://127.0.0.1:{API_PORT}", "certificate-authority": f"{d}/tls.crt"}
    context = {"cluster": "lab", "user": "lab", "namespace": "default"}
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": server}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": context}],
        }
    )


def configure(d, cgroup):
    for name in ("logs", "kubelet", "cni"):
        (d / name).mkdir()
    run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "30", "-subj", "/CN=lab"),
        *("-keyout", d / "tls.key", "-out", d / "tls.crt"),
        *("-addext", f"subjectAltName=IP:127.0.0.1,IP:{NODE_IP}"),
    )
    token = secrets.token_hex()
    (d / "token").write_text(token)
    (d / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (d / "kubeconfig").write_text(kubeconfig(d, token))
    (d / "kubelet.json").write_text(json.dumps(_kubelet(d, cgroup)))
    (d / "containerd.toml").write_text(_containerd(d))
    (d / "cni/10-lab.conflist").write_text(json.dumps(_network(d)))
    _write_busybox_image(d / "busybox.tar")


def _kubelet(d, cgroup):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": f"/{cgroup}",
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
        "volumePluginDir": f"{d}/flex",
        # The rest shortens waits: for allocatable, for a ConfigMap volume, for a crashed container.
        "nodeStatusUpdateFrequency": "1s",
        "syncFrequency": "5s",
        "featureGates": {"KubeletCrashLoopBackOffMax": True},
        "crashLoopBackOff": {"maxContainerRestartPeriod": "2s"},
    }


def _containerd(d):
    return f"""
        version = 2
        root = "{d}/containerd"
        [plugins."io.containerd.internal.v1.opt"]
        path = "{d}/opt"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{BUSYBOX}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        [plugins."io.containerd.grpc.v1.cri".cni]
        bin_dir = "/usr/lib/cni"
        conf_dir = "{d}/cni"
    """


def _network(d):
    routes = [{"dst": f"{NODE_IP}/32"}]
    addresses = {"type": "host-local", "subnet": "10.252.0.0/24", "dataDir": f"{d}/ipam", "routes": routes}
    return {"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": addresses}]}


def _add_file(tar, name, data, mode=0o644):
    info = tarfile.TarInfo(name)
    info.size, info.mode = len(data), mode
    tar.addfile(info, io.BytesIO(data))


def _write_busybox_image(path):
    """Packs Debian's static busybox as `docker save` would. It serves as the sandbox image too."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        _add_file(tar, "bin/busybox", Path(shutil.which("busybox")).read_bytes(), 0o755)
        for applet in set(run("busybox", "--list").split()) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
    layer = buffer.getvalue()
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", SLEEP]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [BUSYBOX], "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as tar:
        _add_file(tar, "layer.tar", layer)
        _add_file(tar, "config.json", json.dumps(config).encode())
        _add_file(tar, "manifest.json", json.dumps(manifest).encode())
