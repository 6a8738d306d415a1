package lab

import "runtime"

// WebImage serves the same answers as a stand-in pod. Every node with a real kubelet has it.
const WebImage = "lab.test/web:1"

const architecture = runtime.GOARCH
