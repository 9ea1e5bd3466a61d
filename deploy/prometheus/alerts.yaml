# Alerts on the metrics of `stanch supervise` and `stanch run`. docs/metrics.md explains them.
# Test with: promtool test rules alerts_test.yaml
#
# A Pushgateway keeps the last figures of a job that has ended, for ever. The rules therefore leave
# out what was pushed over a minute ago. Scrape the gateway with `honor_labels: true`.
groups:
  - name: stanch
    rules:
      # One alert for each leak, however many replicas have it.
      - alert: AgentMemoryLeak
        expr: >-
          sum by (job, fingerprint, holder) (
          agent_mem_holder_growth_bytes_per_second
          unless ignoring (fingerprint, holder, kind) time() - push_time_seconds > 60
          ) * 3600 > 50 * 2^20
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.holder }} leaks {{ $value | humanize1024 }}B an hour across {{ $labels.job }}."
          description: "GET /report on any replica has the line that allocates it, and a fix."

      # This fires only without `stanch supervise`, under which nearing the limit is routine.
      - alert: AgentMemoryLimitNear
        expr: >-
          agent_mem_time_to_limit_seconds < 1800
          unless ignoring (reason) agent_mem_recycles_total
          unless time() - push_time_seconds > 60
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} reaches its memory limit in {{ $value | humanizeDuration }}."
          description: "Nothing will replace it in time. Restart it, or run it under stanch supervise."

      - alert: AgentOverMemoryLimit
        expr: agent_mem_rss_bytes > agent_mem_limit_bytes unless time() - push_time_seconds > 60
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is over its memory limit and has not been replaced."
          description: "Its replacement is slow to start, or fails. See the log."

      - alert: AgentRecyclingOften
        expr: sum without (reason) (increase(agent_mem_recycles_total{reason=~"memory|forecast|cgroup|leaked"}[1h])) > 6
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} was replaced for its memory {{ $value | printf \"%.0f\" }} times in an hour."
          description: "The leak has sped up, or the limit is close to the start-up size."

      # This fires only where stanch outlives the kill. See AgentContainerOomKilled for Kubernetes.
      - alert: AgentOomKilled
        expr: sum without (reason) (increase(agent_mem_failures_total{reason="oom"}[15m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "The OOM killer ended a copy on {{ $labels.instance }}."
          description: "Memory rose faster than a copy could be replaced. Lower --max-memory, or raise the limit."

      # This names the line. It also covers a pushed job, and a worker whose server lives on. Where
      # a whole copy dies under `stanch supervise`, AgentOomKilled fires too.
      - alert: AgentKilledByPeak
        expr: time() - agent_mem_peak_timestamp_seconds{peak_outcome=~"killed|probably_killed"} < 900
        labels:
          severity: critical
        annotations:
          summary: "A process of {{ $labels.job }} was killed for memory{{ with $labels.peak_site }} at {{ . }}{{ end }}."
          description: "Stanch's report says what filled the limit, and has a fix."

      # A leak that nears the limit is left to the rules above, since `stanch supervise` expects it.
      - alert: AgentPeakNearLimit
        expr: time() - agent_mem_peak_timestamp_seconds{peak_outcome=~"near_limit|refused",kind!="leak"} < 900
        labels:
          severity: warning
        annotations:
          summary: "A peak of {{ $labels.job }} left little or no memory{{ with $labels.peak_site }} at {{ . }}{{ end }}."
          description: "A larger one would be killed. Take less at once there, or raise the limit."

      # From Kubernetes 1.28 on cgroup v2, an OOM kill ends the whole container, so stanch cannot
      # count it. These metrics come from kube-state-metrics. Put in your own container's name.
      - alert: AgentContainerOomKilled
        expr: >-
          increase(kube_pod_container_status_restarts_total{container="agent"}[15m]) > 0
          and on (namespace, pod, container)
          kube_pod_container_status_last_terminated_reason{reason="OOMKilled"} == 1
        labels:
          severity: critical
        annotations:
          summary: "The OOM killer ended the container of {{ $labels.namespace }}/{{ $labels.pod }}."
          description: "Run stanch report on its --out folder before the pod is deleted. Lower --max-memory, or raise the limit."

      - alert: AgentCrashLooping
        expr: sum without (reason) (increase(agent_mem_failures_total{reason=~"exit|start"}[10m])) > 3
        labels:
          severity: critical
        annotations:
          summary: "Copies keep failing on {{ $labels.instance }}."
          description: "See the log for how each one ended."
