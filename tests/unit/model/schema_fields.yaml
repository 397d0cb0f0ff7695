# What makeway does with each field of Kubernetes' schema. test_schema_coverage.py checks it.
#   modelled:   decoded and used. Its type is listed too.
#   refused:    decoded, and whatever it touches is left alone, with the field named as the reason.
#   irrelevant: no bearing on fit or eviction. Its type is not listed.
apimachinery.pkg.apis.meta.v1.Condition:
  modelled: [lastTransitionTime, message, observedGeneration, reason, status, type]
apimachinery.pkg.apis.meta.v1.LabelSelector:
  modelled: [matchExpressions, matchLabels]
apimachinery.pkg.apis.meta.v1.LabelSelectorRequirement:
  modelled: [key, operator, values]
core.v1.AWSElasticBlockStoreVolumeSource:
  modelled: [readOnly, volumeID]
  irrelevant: [fsType, partition]
core.v1.Affinity:
  modelled: [nodeAffinity, podAffinity, podAntiAffinity]
core.v1.AzureDiskVolumeSource:
  modelled: [diskURI, readOnly]
  irrelevant: [cachingMode, diskName, fsType, kind]
core.v1.CinderVolumeSource:
  modelled: [readOnly, volumeID]
  irrelevant: [fsType, secretRef]
core.v1.Container:
  modelled: [name, ports, resources, restartPolicy, restartPolicyRules, volumeMounts]
  irrelevant: [args, command, env, envFrom, image, imagePullPolicy, lifecycle, livenessProbe,
    readinessProbe, resizePolicy, securityContext, startupProbe, stdin, stdinOnce,
    terminationMessagePath, terminationMessagePolicy, tty, volumeDevices, workingDir]
core.v1.ContainerPort:
  modelled: [containerPort, hostIP, hostPort, protocol]
  irrelevant: [name]
core.v1.ContainerRestartRule:
  modelled: [action]
  irrelevant: [exitCodes]
core.v1.ContainerStatus:
  modelled: [allocatedResources, name, resources]
  irrelevant: [allocatedResourcesStatus, containerID, image, imageID, lastState, ready,
    restartCount, started, state, stopSignal, user, volumeMounts]
core.v1.EphemeralVolumeSource:
  modelled: [volumeClaimTemplate]
core.v1.GCEPersistentDiskVolumeSource:
  modelled: [pdName, readOnly]
  irrelevant: [fsType, partition]
core.v1.ISCSIVolumeSource:
  modelled: [iqn, readOnly]
  irrelevant: [chapAuthDiscovery, chapAuthSession, fsType, initiatorName, iscsiInterface, lun,
    portals, secretRef, targetPortal]
core.v1.Node:
  modelled: [metadata, spec, status]
  irrelevant: [apiVersion, kind]
core.v1.NodeAffinity:
  modelled: [preferredDuringSchedulingIgnoredDuringExecution,
    requiredDuringSchedulingIgnoredDuringExecution]
core.v1.NodeAllocatableMappedResources:
  modelled: [name, quantity]
core.v1.NodeAllocatableOverheadResources:
  modelled: [name, perContainer, perPod]
core.v1.NodeAllocatableResourceClaimStatus:
  modelled: [containers, mapping, overhead]
  irrelevant: [resourceClaimName]
core.v1.NodeCondition:
  modelled: [lastTransitionTime, reason, status, type]
  irrelevant: [lastHeartbeatTime, message]
core.v1.NodeSelector:
  modelled: [nodeSelectorTerms]
core.v1.NodeSelectorRequirement:
  modelled: [key, operator, values]
core.v1.NodeSelectorTerm:
  modelled: [matchExpressions, matchFields]
core.v1.NodeSpec:
  modelled: [taints, unschedulable]
  irrelevant: [configSource, externalID, podCIDR, podCIDRs, podPreemptionPolicy, providerID]
core.v1.NodeStatus:
  modelled: [allocatable, conditions, declaredFeatures, nodeInfo]
  irrelevant: [addresses, capacity, config, daemonEndpoints, features, images, phase,
    runtimeHandlers, volumesAttached, volumesInUse]
core.v1.NodeSystemInfo:
  modelled: [kubeletVersion]
  irrelevant: [architecture, bootID, containerRuntimeVersion, kernelVersion, kubeProxyVersion,
    machineID, operatingSystem, osImage, runningInUserNamespace, swap, systemUUID]
core.v1.PersistentVolumeClaimSpec:
  modelled: [accessModes, resources, selector, storageClassName, volumeAttributesClassName,
    volumeMode, volumeName]
  irrelevant: [dataSource, dataSourceRef]
core.v1.PersistentVolumeClaimTemplate:
  modelled: [spec]
  irrelevant: [metadata]
core.v1.PersistentVolumeClaimVolumeSource:
  modelled: [claimName, readOnly]
core.v1.Pod:
  modelled: [metadata, spec, status]
  irrelevant: [apiVersion, kind]
core.v1.PodAffinity:
  modelled: [preferredDuringSchedulingIgnoredDuringExecution,
    requiredDuringSchedulingIgnoredDuringExecution]
core.v1.PodAffinityTerm:
  modelled: [labelSelector, matchLabelKeys, mismatchLabelKeys, namespaceSelector, namespaces,
    topologyKey]
core.v1.PodAntiAffinity:
  modelled: [preferredDuringSchedulingIgnoredDuringExecution,
    requiredDuringSchedulingIgnoredDuringExecution]
core.v1.PodCondition:
  modelled: [lastTransitionTime, reason, status, type]
  irrelevant: [lastProbeTime, message, observedGeneration]
core.v1.PodExtendedResourceClaimStatus:
  modelled: [resourceClaimName]
  irrelevant: [requestMappings]
core.v1.PodResourceClaim:
  modelled: [name, resourceClaimName, resourceClaimTemplateName]
core.v1.PodResourceClaimStatus:
  modelled: [name, resourceClaimName]
core.v1.PodSchedulingGate:
  modelled: [name]
core.v1.PodSpec:
  modelled: [affinity, containers, hostNetwork, hostUsers, initContainers, nodeName, nodeSelector,
    overhead, preemptionPolicy, priority, priorityClassName, resourceClaims, resources,
    schedulerName, schedulingGates, terminationGracePeriodSeconds, tolerations,
    topologySpreadConstraints, volumes]
  refused: [evictionResponders, schedulingGroup]
  irrelevant: [activeDeadlineSeconds, automountServiceAccountToken, dnsConfig, dnsPolicy,
    enableServiceLinks, ephemeralContainers, hostAliases, hostIPC, hostPID, hostname,
    hostnameOverride, imagePullSecrets, os, readinessGates, restartPolicy, runtimeClassName,
    securityContext, serviceAccount, serviceAccountName, setHostnameAsFQDN, shareProcessNamespace,
    subdomain]
core.v1.PodStatus:
  modelled: [allocatedResources, conditions, containerStatuses, extendedResourceClaimStatus,
    initContainerStatuses, nodeAllocatableResourceClaimStatuses, nominatedNodeName, phase,
    resourceClaimStatuses, resources, startTime]
  irrelevant: [ephemeralContainerStatuses, hostIP, hostIPs, message, observedGeneration, podIP,
    podIPs, qosClass, reason, resize, volumeHealth]
core.v1.PortworxVolumeSource:
  modelled: [readOnly, volumeID]
  irrelevant: [fsType]
core.v1.PreferredSchedulingTerm:
  modelled: [preference, weight]
core.v1.RBDVolumeSource:
  modelled: [image, monitors, pool, readOnly]
  irrelevant: [fsType, keyring, secretRef, user]
core.v1.ResourceRequirements:
  modelled: [limits, requests]
  irrelevant: [claims]
core.v1.Taint:
  modelled: [effect, key, timeAdded, value]
core.v1.Toleration:
  modelled: [effect, key, operator, tolerationSeconds, value]
core.v1.TopologySpreadConstraint:
  modelled: [labelSelector, matchLabelKeys, maxSkew, minDomains, nodeAffinityPolicy,
    nodeTaintsPolicy, topologyKey, whenUnsatisfiable]
core.v1.Volume:
  modelled: [awsElasticBlockStore, azureDisk, cinder, ephemeral, gcePersistentDisk, iscsi, name,
    persistentVolumeClaim, portworxVolume, rbd]
  irrelevant: [azureFile, cephfs, configMap, csi, downwardAPI, emptyDir, fc, flexVolume, flocker,
    gitRepo, glusterfs, hostPath, image, nfs, photonPersistentDisk, projected, quobyte, scaleIO,
    secret, storageos, vsphereVolume]
core.v1.VolumeMount:
  modelled: [bindMountOptions]
  irrelevant: [mountPath, mountPropagation, name, readOnly, recursiveReadOnly, subPath, subPathExpr]
core.v1.VolumeResourceRequirements:
  modelled: [limits, requests]
core.v1.WeightedPodAffinityTerm:
  modelled: [podAffinityTerm, weight]
policy.v1.PodDisruptionBudget:
  modelled: [metadata, spec, status]
  irrelevant: [apiVersion, kind]
policy.v1.PodDisruptionBudgetSpec:
  modelled: [selector, unhealthyPodEvictionPolicy]
  irrelevant: [maxUnavailable, minAvailable]
policy.v1.PodDisruptionBudgetStatus:
  modelled: [conditions, currentHealthy, desiredHealthy, disruptedPods, disruptionsAllowed, expectedPods,
    observedGeneration]
resource.v1.AllocatedDeviceStatus:
  modelled: [conditions, device, driver, pool]
  irrelevant: [data, networkData, shareID]
resource.v1.AllocationResult:
  modelled: [devices, nodeSelector]
  irrelevant: [allocationTimestamp]
resource.v1.CELDeviceSelector:
  modelled: [expression]
resource.v1.CapacityRequestPolicy:
  modelled: [default, validRange, validValues]
resource.v1.CapacityRequestPolicyRange:
  modelled: [max, min, step]
resource.v1.CapacityRequirements:
  modelled: [requests]
resource.v1.Counter:
  modelled: [value]
resource.v1.CounterSet:
  modelled: [counters, name]
resource.v1.Device:
  modelled: [allNodes, allowMultipleAllocations, attributes, bindingConditions, bindsToNode,
    capacity, consumesCounters, name, nodeName, nodeSelector, taints]
  refused: [nodeAllocatableResources]
  irrelevant: [bindingFailureConditions]
resource.v1.DeviceAllocationResult:
  modelled: [results]
  irrelevant: [config]
resource.v1.DeviceAttribute:
  modelled: [bool, bools, int, ints, string, strings, version, versions]
resource.v1.DeviceCapacity:
  modelled: [requestPolicy, value]
resource.v1.DeviceClaim:
  modelled: [constraints, requests]
  irrelevant: [config]
resource.v1.DeviceClass:
  modelled: [metadata, spec]
  irrelevant: [apiVersion, kind]
resource.v1.DeviceClassSpec:
  modelled: [extendedResourceName, selectors]
  irrelevant: [config]
resource.v1.DeviceConstraint:
  modelled: [distinctAttribute, matchAttribute, requests]
resource.v1.DeviceCounterConsumption:
  modelled: [counterSet, counters]
  refused: [compatibilityGroups]
resource.v1.DeviceRequest:
  modelled: [exactly, firstAvailable, name]
resource.v1.DeviceRequestAllocationResult:
  modelled: [adminAccess, bindingConditions, bindingFailureConditions, consumedCapacity, device,
    driver, pool, request, shareID, skipNodeOperations]
  irrelevant: [tolerations]
resource.v1.DeviceSelector:
  modelled: [cel]
resource.v1.DeviceSubRequest:
  modelled: [allocationMode, capacity, count, deviceClassName, name, selectors, tolerations]
  refused: [derivedAttributes]
resource.v1.DeviceTaint:
  modelled: [effect, key, timeAdded, value]
resource.v1.DeviceTaintRule:
  modelled: [metadata, spec]
  irrelevant: [apiVersion, kind, status]
resource.v1.DeviceTaintRuleSpec:
  modelled: [deviceSelector, taint]
resource.v1.DeviceTaintSelector:
  modelled: [device, driver, pool]
resource.v1.DeviceToleration:
  modelled: [effect, key, operator, tolerationSeconds, value]
resource.v1.ExactDeviceRequest:
  modelled: [adminAccess, allocationMode, capacity, count, deviceClassName, selectors, tolerations]
  refused: [derivedAttributes]
resource.v1.ResourceClaim:
  modelled: [metadata, spec, status]
  irrelevant: [apiVersion, kind]
resource.v1.ResourceClaimConsumerReference:
  modelled: [apiGroup, name, resource, uid]
resource.v1.ResourceClaimSpec:
  modelled: [devices]
resource.v1.ResourceClaimStatus:
  modelled: [allocation, devices, reservedFor]
resource.v1.ResourceClaimTemplate:
  modelled: [metadata, spec]
  irrelevant: [apiVersion, kind]
resource.v1.ResourceClaimTemplateSpec:
  modelled: [spec]
  irrelevant: [metadata]
resource.v1.ResourcePool:
  modelled: [generation, name, resourceSliceCount]
resource.v1.ResourceSlice:
  modelled: [metadata, spec]
  irrelevant: [apiVersion, kind]
resource.v1.ResourceSliceSpec:
  modelled: [allNodes, devices, driver, nodeName, nodeSelector, perDeviceNodeSelection, pool,
    sharedCounters]
  refused: [skipNodeOperations]
  irrelevant: [partitionTypeAttribute]
