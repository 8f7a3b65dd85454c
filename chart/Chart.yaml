apiVersion: v2
name: hmr
description: A scheduler, a party or a model server of HMR. Each organisation turns on the parts that it runs.
type: application
version: 0.2.0
