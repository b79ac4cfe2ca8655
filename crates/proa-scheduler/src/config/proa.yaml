# What the scheduler uses when it is given no configuration.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
percentageOfNodesToScore: 100
profiles:
  - schedulerName: proa
    plugins:
      multiPoint:
        enabled:
          - name: FairShare
          - name: Coscheduling
          - name: MinimalPreemption
          - name: Reservation
          - name: GpuPacking
            weight: 4
        disabled:
          - name: PrioritySort
          - name: DefaultPreemption
      queueSort:
        disabled:
          - name: Coscheduling
