apiVersion: v2
name: npud
description: "Kubernetes node daemon for Ascend NPUs: device plugin, health, safe hot reset and metrics"
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [ascend, npu, device-plugin]
