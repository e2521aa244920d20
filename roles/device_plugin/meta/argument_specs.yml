---
argument_specs:
  main:
    short_description: Pods share the GPUs of the inventory's GPU hosts
    description:
      - Installs the device plugin, the scheduler with its extender, and the webhook, and waits until they work.
      - Run it for one control-plane host. It talks to the API server from the controller, which needs the Python
        packages kubernetes and cryptography.
      - The roles registry, vgpu and container_runtime come first.
    options:
      device_plugin_namespace:
        type: str
        default: gpuslice-system
        description: The namespace of our pods, which the role creates. It must allow hostPath volumes.
      device_plugin_node_name:
        type: str
        default: ""
        description: Set on a GPU host in the inventory, the name of its node. Empty finds it by host name or address.
      device_plugin_kubelet_folder:
        type: path
        default: /var/lib/kubelet/device-plugins
        description: The folder on GPU hosts that holds C(kubelet.sock). The kubelet's C(--root-dir) does not move it.
      device_plugin_resource_aliases:
        type: dict
        default: {}
        description: >-
          More resource names for pods, each with the built-in name that it stands for. V(MiB) for
          C(aliyun.com/gpu-mem) makes that name count MiB.
      device_plugin_timeout:
        type: int
        default: 180
        description: The seconds to wait for each of our workloads to become ready.
      device_plugin_certificate_days:
        type: int
        default: 3650
        description: The days that the webhook's certificate lasts, at most 36500. A run renews it in the last third.
      device_plugin_quota_card_mib:
        type: int
        default: 0
        description: The MiB that a whole GPU counts in a quota. 0 means the cluster's largest GPU.
      device_plugin_replace_schedulers:
        type: list
        elements: str
        default: [hami-scheduler]
        description: Schedulers that are gone. A pod that names one is treated as if it named none.
      device_plugin_tolerations:
        type: list
        elements: dict
        default: []
        description: More tolerations for the scheduler's and the webhook's pods. The device plugin tolerates every taint.
      device_plugin_monitor_labels:
        type: dict
        default: {}
        description: Labels for our ServiceMonitor, where Prometheus selects those by a label such as C(release).
      device_plugin_nvidia_image:
        type: str
        default: nvcr.io/nvidia/k8s-device-plugin:v0.20.0
        description: NVIDIA's plugin, for hosts with gpuslice_device_plugin set to V(nvidia). It is copied to the registry.
      gpuslice_placement:
        type: str
        choices: [binpack, spread]
        default: binpack
        description: Whether a pod that does not say goes to the fullest GPU with room, or to the emptiest.
      gpuslice_scheduler_repository:
        type: str
        default: registry.k8s.io/kube-scheduler
        description: Where the stock scheduler's image comes from. Its tag is the API server's version.
      gpuslice_scheduler_image:
        type: str
        default: ""
        description:
          - The scheduler's image in full. Empty means gpuslice_scheduler_repository at the server's version.
          - A tag of another minor version is refused.
      gpuslice_device_plugin:
        type: str
        choices: [auto, gpuslice, nvidia]
        default: auto
        description:
          - Whose device plugin serves a GPU host's node. V(auto) is ours, unless NVIDIA's already runs there.
          - V(gpuslice) takes such a node over. V(nvidia) gives whole GPUs only, and installs that plugin if needed.
