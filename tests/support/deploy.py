"""Reads the files under deploy/."""

import json
from pathlib import Path

import yaml

REPOSITORY = Path(__file__).parents[2]
DEPLOY = REPOSITORY / "deploy"
CHART = DEPLOY / "chart"
ALERTS = CHART / "files/alerts.yaml"
DASHBOARD = CHART / "files/dashboard.json"


def read_manifest(path):
    return [document for document in yaml.safe_load_all(path.read_text()) if document]


def named(documents, kind, name):
    (found,) = [item for item in documents if (item["kind"], item["metadata"]["name"]) == (kind, name)]
    return found


def pod_spec(documents):
    (daemon_set,) = [item for item in documents if item["kind"] == "DaemonSet"]
    return daemon_set["spec"]["template"]["spec"]


def alerts():
    return [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]


def dashboard_queries():
    return [
        target["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]
    ]
