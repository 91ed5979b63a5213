apiVersion: v2
name: surecall
description: A gateway for open models whose tool calls always validate, with its vLLM engines
type: application
version: 0.1.0
appVersion: "0.1.0"
