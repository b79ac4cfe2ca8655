//! What becomes of each field of a workload or a Service on one machine.
//!
//! Tests hold this table to Kubernetes' schema, and `docs/local-pods.md` to this table.

use proa_api::Problems;
use serde_json::Value;

use super::At;
use Support::{Honoured, Refused, Warned};

#[derive(Clone, Copy)]
enum Support {
    Honoured,
    /// The work runs without it. With what happens instead.
    Warned(&'static str),
    /// The work would do something else without it. With the remedy.
    Refused(&'static str),
}

/// A type of Kubernetes' API, some of its fields, and their fate.
type Row = (&'static str, &'static str, Support);

const CLAIM: &str = "PersistentVolumeClaimSpec";
const AS_YOU: Support = Warned("the command runs as you, with your rights");
const HOST_NETWORK: Support = Warned("the Pod uses this machine's network and name");
const ONE_NODE: Support = Warned("there is one node");

#[rustfmt::skip]
const TABLE: &[Row] = &[
    ("JobSpec", "activeDeadlineSeconds backoffLimit completionMode completions manualSelector parallelism selector suspend template ttlSecondsAfterFinished", Honoured),
    ("JobSpec", "podReplacementPolicy", Warned("a Pod is replaced only once its processes are gone")),
    ("JobSpec", "backoffLimitPerIndex maxFailedIndexes podFailurePolicy", Refused("use `backoffLimit`")),
    ("JobSpec", "managedBy successPolicy", Refused("remove it")),
    ("DeploymentSpec", "minReadySeconds paused progressDeadlineSeconds replicas selector strategy template", Honoured),
    ("DeploymentSpec", "revisionHistoryLimit", Warned("old templates are not kept")),
    ("ServiceSpec", "clusterIP clusterIPs ports selector type", Honoured),
    ("ServiceSpec", "allocateLoadBalancerNodePorts externalIPs healthCheckNodePort ipFamilies ipFamilyPolicy loadBalancerClass loadBalancerIP loadBalancerSourceRanges", Warned("a Service listens only on 127.0.0.1")),
    ("ServiceSpec", "externalTrafficPolicy internalTrafficPolicy trafficDistribution", ONE_NODE),
    ("ServiceSpec", "externalName publishNotReadyAddresses sessionAffinity sessionAffinityConfig", Refused("remove it")),
    ("PodSpec", "activeDeadlineSeconds affinity containers hostIPC hostNetwork hostPID initContainers nodeName nodeSelector overhead preemptionPolicy priority priorityClassName resources restartPolicy shareProcessNamespace terminationGracePeriodSeconds tolerations volumes", Honoured),
    ("PodSpec", "hostUsers os runtimeClassName securityContext", AS_YOU),
    ("PodSpec", "automountServiceAccountToken serviceAccount serviceAccountName", Warned("the Pod gets no token")),
    ("PodSpec", "dnsConfig dnsPolicy enableServiceLinks hostAliases hostname setHostnameAsFQDN subdomain", HOST_NETWORK),
    ("PodSpec", "imagePullSecrets", Warned("images are not pulled")),
    ("PodSpec", "readinessGates", Warned("a Pod is ready once its containers are")),
    ("PodSpec", "schedulerName", Warned("proa places every Pod, by its first profile unless this names another")),
    ("PodSpec", "topologySpreadConstraints", ONE_NODE),
    ("PodSpec", "ephemeralContainers schedulingGates", Refused("remove it")),
    ("PodSpec", "resourceClaims", Refused("ask for `nvidia.com/gpu` under `limits`")),
    ("Affinity", "nodeAffinity", Honoured),
    ("Affinity", "podAffinity podAntiAffinity", ONE_NODE),
    ("Container", "args command env envFrom image livenessProbe name ports readinessProbe resources restartPolicy startupProbe volumeMounts workingDir", Honoured),
    ("Container", "imagePullPolicy", Warned("images are not pulled")),
    ("Container", "resizePolicy", Warned("a running Pod keeps its resources")),
    ("Container", "securityContext", AS_YOU),
    ("Container", "stdin stdinOnce tty", Warned("standard input is empty, and there is no terminal")),
    ("Container", "terminationMessagePath terminationMessagePolicy", Warned("the log tells how a container ended")),
    ("Container", "lifecycle", Refused("do the hook's work in the command")),
    ("Container", "volumeDevices", Refused("use a `hostPath` volume")),
    ("Probe", "exec failureThreshold httpGet initialDelaySeconds periodSeconds successThreshold tcpSocket terminationGracePeriodSeconds timeoutSeconds", Honoured),
    ("Probe", "grpc", Refused("use `tcpSocket` or `exec`")),
    ("ResourceRequirements", "limits requests", Honoured),
    ("ResourceRequirements", "claims", Refused("ask for `nvidia.com/gpu` under `limits`")),
    ("VolumeMount", "mountPath name readOnly subPath subPathExpr", Honoured),
    ("VolumeMount", "mountPropagation recursiveReadOnly", Warned("mounts below the volume are seen as the host has them")),
    ("Volume", "configMap downwardAPI emptyDir ephemeral hostPath name persistentVolumeClaim projected secret", Honoured),
    ("Volume", "awsElasticBlockStore azureDisk azureFile cephfs cinder csi fc flexVolume flocker gcePersistentDisk gitRepo glusterfs image iscsi nfs photonPersistentDisk portworxVolume quobyte rbd scaleIO storageos vsphereVolume", Refused("use a claim, or a `hostPath` or `emptyDir` volume")),
    ("EmptyDirVolumeSource", "medium sizeLimit", Warned("it is a folder on disk, with no limit")),
    ("PersistentVolumeClaimSpec", "accessModes dataSource dataSourceRef resources volumeMode", Honoured),
    ("PersistentVolumeClaimSpec", "selector storageClassName volumeAttributesClassName volumeName", Warned("a claim is a new folder in the state directory")),
    ("VolumeProjection", "configMap downwardAPI secret", Honoured),
    ("VolumeProjection", "clusterTrustBundle serviceAccountToken", Refused("put the file in a Secret")),
];

/// Values that ask for what happens anyway, or that Kubernetes fills in by itself.
const UNREMARKABLE: &[(&str, &str)] = &[
    ("dnsPolicy", "ClusterFirst"),
    ("externalTrafficPolicy", "Cluster"),
    ("imagePullPolicy", "IfNotPresent"),
    ("imagePullPolicy", "Never"),
    ("internalTrafficPolicy", "Cluster"),
    ("ipFamilyPolicy", "SingleStack"),
    ("mountPropagation", "None"),
    ("podReplacementPolicy", "Failed"),
    ("recursiveReadOnly", "Disabled"),
    ("schedulerName", "default-scheduler"),
    ("schedulerName", "proa"),
    ("storageClassName", "standard"),
    ("serviceAccount", "default"),
    ("serviceAccountName", "default"),
    ("sessionAffinity", "None"),
    ("terminationMessagePath", "/dev/termination-log"),
    ("terminationMessagePolicy", "File"),
];

pub fn check(pod: &At, problems: &mut Problems) {
    let mut visit = |kind, object: &At| check_object(kind, object, problems);
    visit("PodSpec", pod);
    visit("Affinity", &pod.get("affinity"));
    for container in pod.containers() {
        visit("Container", &container);
        for probe in super::network::PROBES {
            visit("Probe", &container.get(probe));
        }
        visit("ResourceRequirements", &container.get("resources"));
        container
            .get("volumeMounts")
            .items()
            .iter()
            .for_each(|mount| visit("VolumeMount", mount));
    }
    for volume in pod.get("volumes").items() {
        visit("Volume", &volume);
        visit(
            CLAIM,
            &volume
                .get("ephemeral")
                .get("volumeClaimTemplate")
                .get("spec"),
        );
        visit("EmptyDirVolumeSource", &volume.get("emptyDir"));
        volume
            .get("projected")
            .get("sources")
            .items()
            .iter()
            .for_each(|source| visit("VolumeProjection", source));
    }
}

pub fn check_claim(spec: &At, problems: &mut Problems) {
    check_object(CLAIM, spec, problems);
}

pub fn check_object(kind: &str, object: &At, problems: &mut Problems) {
    for (name, field) in object.entries() {
        let says_nothing = match field.value {
            Value::Bool(on) => *on == (name == "hostUsers"),
            Value::String(text) => text.is_empty() || UNREMARKABLE.contains(&(name, text)),
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty() && kind != "Volume",
            number => matches!(
                (name, number.as_i64()),
                ("revisionHistoryLimit", Some(0 | 10))
            ),
        };
        match support(kind, name).filter(|_| !says_nothing) {
            Some(Warned(instead)) => problems.warn(
                field.path,
                format!("`{name}` has no effect on one machine"),
                instead,
            ),
            Some(Refused(remedy)) => {
                problems.error(field.path, format!("`{name}` needs a cluster"), remedy)
            }
            Some(Honoured) | None => {}
        }
    }
}

fn support(kind: &str, name: &str) -> Option<Support> {
    TABLE
        .iter()
        .find(|(owner, names, _)| *owner == kind && names.split(' ').any(|known| known == name))
        .map(|row| row.2)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proa_api::schema::Schema;

    use super::*;

    #[test]
    fn every_field_of_the_schema_has_one_row() {
        let kinds = [
            ("batch/v1", "Job"),
            ("apps/v1", "Deployment"),
            ("v1", "Service"),
        ];
        let schemas = kinds.map(|(version, kind)| Schema::of(version, kind).unwrap().json());
        let definitions = schemas
            .each_ref()
            .map(|schema| schema["$defs"].as_object().unwrap());
        for kind in TABLE.iter().map(|row| row.0).collect::<BTreeSet<_>>() {
            let (_, definition) = definitions
                .into_iter()
                .flatten()
                .find(|(name, _)| name.rsplit('.').next() == Some(kind))
                .unwrap();
            let mut known: Vec<&str> = definition["properties"]
                .as_object()
                .unwrap()
                .keys()
                .map(String::as_str)
                .collect();
            let mut listed: Vec<&str> = TABLE
                .iter()
                .filter(|row| row.0 == kind)
                .flat_map(|row| row.1.split(' '))
                .collect();
            known.sort();
            listed.sort();
            assert_eq!(listed, known, "{kind}");
        }
    }

    #[test]
    fn the_manual_shows_this_table() {
        let rows = TABLE.iter().map(|(kind, names, support)| {
            let fate = match support {
                Honoured => "Honoured".into(),
                Warned(instead) => format!("Warning: {instead}"),
                Refused(remedy) => format!("Refused: {remedy}"),
            };
            format!("| {kind} | `{}` | {fate} |\n", names.replace(' ', "`, `"))
        });
        let table = format!("|---|---|---|\n{}\n", rows.collect::<String>());
        let page = std::fs::read_to_string(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../docs/local-pods.md"
        ))
        .unwrap();
        assert!(
            page.contains(&table),
            "docs/local-pods.md must hold:\n{table}"
        );
    }
}
