"""Random clusters and Pods, which use every default plugin."""

import random

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
ZONES, APPS, IMAGES = ["a", "b", "c"], ["web", "db", "job"], ["app:1", "big:2", "huge:latest"]
EFFECTS = ["NoSchedule", "PreferNoSchedule", "PreferNoSchedule", "NoExecute"]
CLASSES = {"low": -5, "middle": 10, "high": 1000}
GPU = "nvidia.com/gpu"
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"


class Seeded(random.Random):
    def chance(self, percent):
        return self.randrange(100) < percent

    def furnish(self, bare, nodes):
        self.nodes = [f"n{index}" for index in range(nodes)]
        for name in self.nodes:
            self.add_node(bare, name)
        for name, value in CLASSES.items():
            bare.create("/apis/scheduling.k8s.io/v1/priorityclasses", name, value=value)
        # Its Pods get the default spreading.
        service = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
        bare.create("/api/v1/namespaces/default/services", "web", spec=service)
        self.add_storage(bare)

    def add_node(self, bare, name):
        labels = {"disk": self.choice(["ssd", "hdd"]), "rank": str(self.randrange(10))}
        if self.chance(90):
            labels[ZONE] = self.choice(ZONES)
        keys = [key for key in ["spot", "team"] if self.chance(20)]
        taints = [{"key": key, "value": "x", "effect": self.choice(EFFECTS)} for key in keys]
        images = [
            {"names": [image], "sizeBytes": (index * 700 + 60) << 20}
            for index, image in enumerate(IMAGES)
            if self.chance(40)
        ]
        size = {"cpu": self.choice(["2", "4", "6500m"]), "memory": self.choice(["4Gi", "9Gi"])}
        size |= {"pods": self.choice(["3", "20", "20"]), GPU: self.choice(["0", "0", "2"])}
        spec = {"taints": taints, "unschedulable": self.chance(8)}
        bare.add_node(name, labels, spec, images, **size)

    def add_storage(self, bare):
        delayed = {"provisioner": "kubernetes.io/no-provisioner"}
        delayed["volumeBindingMode"] = "WaitForFirstConsumer"
        bare.create("/apis/storage.k8s.io/v1/storageclasses", "delayed", **delayed)
        shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": "delayed"}

        def volume(name, size, labels=None, **spec):
            spec |= {"capacity": {"storage": size}, "hostPath": {"path": "/none"}}
            bare.create("/api/v1/persistentvolumes", name, labels, spec=shared | spec)

        def claim(name, size, **spec):
            spec["resources"] = {"requests": {"storage": size}}
            bare.create(CLAIMS, name, spec=shared | spec)
            self.claims.append(name)

        def on(key, values):
            return {"required": {"nodeSelectorTerms": [self.term(key, "In", values)]}}

        self.claims, self.prebound = ["missing"], ["zonal", "pinned"]
        # Early, since a claim that the controller sees before its volume waits 15 s.
        volume("zonal", "1Gi", {ZONE: "a"}, storageClassName="fixed")
        volume("pinned", "1Gi", nodeAffinity=on(ZONE, ["b"]), storageClassName="fixed")
        for index in range(5):
            where = on(HOST, self.sample(self.nodes, 4))
            volume(f"v{index}", self.choice(["1Gi", "5Gi"]), nodeAffinity=where)
            claim(f"c{index}", self.choice(["1Gi", "2Gi", "9Gi"]))
        for name in self.prebound:
            claim(name, "1Gi", volumeName=name, storageClassName="fixed")
        claim("immediate", "1Gi", storageClassName="")

    def term(self, key, operator, values):
        return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}

    def node_term(self):
        named = {"key": "metadata.name", "operator": "In", "values": [self.choice(self.nodes)]}
        return self.choice(
            [
                self.term(ZONE, self.choice(["In", "NotIn"]), self.sample(ZONES, 2)),
                self.term("rank", self.choice(["Gt", "Lt"]), [str(self.randrange(10))]),
                self.term(ZONE, self.choice(["Exists", "DoesNotExist"]), []),
                {"matchFields": [named]},
            ]
        )

    def pod_term(self):
        selector = {"matchLabels": {"app": self.choice(APPS)}}
        return {"labelSelector": selector, "topologyKey": self.choice([ZONE, HOST])}

    def affinity(self):
        found = {"nodeAffinity": {}, "podAffinity": {}, "podAntiAffinity": {}}

        def some(make):
            return [make() for _ in range(self.randint(1, 2))]

        def weighted(key, make):
            return some(lambda: {"weight": self.randint(1, 100), key: make()})

        if self.chance(20):
            found["nodeAffinity"][REQUIRED] = {"nodeSelectorTerms": some(self.node_term)}
        if self.chance(25):
            found["nodeAffinity"][PREFERRED] = weighted("preference", self.node_term)
        for kind in ["podAffinity", "podAntiAffinity"]:
            if self.chance(10):
                found[kind][REQUIRED] = [self.pod_term()]
            if self.chance(15):
                found[kind][PREFERRED] = weighted("podAffinityTerm", self.pod_term)
        return {kind: terms for kind, terms in found.items() if terms}

    def spread(self, key):
        rule = self.pod_term() | {"topologyKey": key, "maxSkew": self.randint(1, 2)}
        rule["whenUnsatisfiable"] = self.choice(["DoNotSchedule", "ScheduleAnyway"])
        if rule["whenUnsatisfiable"] == "DoNotSchedule" and self.chance(20):
            rule["minDomains"] = 4
        for policy in ["nodeAffinityPolicy", "nodeTaintsPolicy"]:
            rule[policy] = self.choice([None, "Honor", "Ignore"])
        return rule

    def container(self, name):
        asked = {"cpu": self.choice(["0", "250m", "1", "1500m", "3", None])}
        asked["memory"] = self.choice(["100Mi", "1Gi", "3Gi", None])
        devices = {GPU: str(self.randint(1, 2))} if self.chance(10) else {}
        requests = {resource: amount for resource, amount in asked.items() if amount}
        made = {"name": name, "image": self.choice([*IMAGES, "huge"])}
        if name == "main" and self.chance(20):
            address = self.choice(["", "10.0.0.1", "10.0.0.2"])
            made["ports"] = [{"containerPort": 1, "hostPort": 80, "hostIP": address}]
        return made | {"resources": {"requests": requests, "limits": devices}}

    def pod(self):
        """Its labels and its spec."""
        spec = {"containers": [self.container("main")], "affinity": self.affinity()}
        if self.chance(15):
            restarts = {"restartPolicy": "Always"} if self.chance(50) else {}
            spec["initContainers"] = [self.container("first") | restarts]
        if self.chance(15):
            spec["nodeSelector"] = {"disk": self.choice(["ssd", "hdd", "tape"])}
        if self.chance(40):
            spec["tolerations"] = [{"key": self.choice(["spot", "team", ""]), "operator": "Exists"}]
        keys = [key for key in [ZONE, HOST] if self.chance(18)]
        spec["topologySpreadConstraints"] = [self.spread(key) for key in keys]
        if self.chance(20):
            claim = {"claimName": self.choice(self.claims)}
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": claim}]
        if self.chance(50):
            spec["priorityClassName"] = self.choice(list(CLASSES))
        return {"app": self.choice(APPS)}, spec
