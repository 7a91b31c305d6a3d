apiVersion: v2
name: mooring
description: A static egress gateway for Kubernetes on Azure
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
