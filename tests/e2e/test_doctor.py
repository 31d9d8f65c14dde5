"""`npud doctor` against the real kubelet and API server, under the manifest's own service account."""

from pathlib import Path

import yaml

from tests.e2e.harness import NPUD

MANIFEST = Path(__file__).parents[2] / "deploy/daemonset.yaml"


def test_doctor_finds_missing_access_and_passes_once_it_is_granted(cluster, workdir, spawn):
    objects = [each for each in yaml.safe_load_all(MANIFEST.read_text()) if each]
    cluster.apply(*(each for each in objects if each["kind"] == "ServiceAccount"))
    flags = ["--backend=fake", f"--state-dir={workdir}", f"--kubeconfig={cluster.kubeconfig_for('npud')}"]

    before = spawn(NPUD, "doctor", *flags)
    assert before.wait() == 1
    assert "patch nodes/status" in before.log()

    cluster.apply(*(each for each in objects if "Role" in each["kind"]))
    after = spawn(NPUD, "doctor", *flags)
    assert after.wait() == 0
    assert "everything that npud needs is allowed" in after.log()
    assert "kubelet v1." in after.log()
