rule_files:
  - alerts.yaml
evaluation_interval: 1m

tests:
  - name: the same leak adds up across replicas, and a small one stays quiet
    interval: 1m
    input_series:
      - series: agent_mem_holder_growth_bytes_per_second{job="bot",instance="a",fingerprint="9f2c41d0",holder="bot.sessions",kind="container"}
        values: 10240x30
      - series: agent_mem_holder_growth_bytes_per_second{job="bot",instance="b",fingerprint="9f2c41d0",holder="bot.sessions",kind="container"}
        values: 10240x30
      - series: agent_mem_holder_growth_bytes_per_second{job="bot",instance="a",fingerprint="07aa1b52",holder="bot.log",kind="container"}
        values: 10240x30
    alert_rule_test:
      - { alertname: AgentMemoryLeak, eval_time: 10m, exp_alerts: [] }
      - alertname: AgentMemoryLeak
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: bot, fingerprint: 9f2c41d0, holder: bot.sessions }
            exp_annotations:
              summary: bot.sessions leaks 70.31MiB an hour across bot.
              description: GET /report on any replica has the line that allocates it, and a fix.

  - name: a near limit pages only where nothing will recycle
    interval: 1m
    input_series:
      - { series: 'agent_mem_time_to_limit_seconds{instance="bare"}', values: 2400-60x30 }
      - { series: 'agent_mem_time_to_limit_seconds{instance="supervised"}', values: 2400-60x30 }
      - { series: 'agent_mem_recycles_total{instance="supervised",reason="memory"}', values: 0x30 }
    alert_rule_test:
      - { alertname: AgentMemoryLimitNear, eval_time: 9m, exp_alerts: [] }
      - alertname: AgentMemoryLimitNear
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, instance: bare }
            exp_annotations:
              summary: bare reaches its memory limit in 20m 0s.
              description: Nothing will replace it in time. Restart it, or run it under stanch supervise.

  - name: a moment over the limit is a recycle, and five minutes is a fault
    interval: 1m
    input_series:
      - { series: 'agent_mem_rss_bytes{instance="stuck"}', values: 600x10 }
      - { series: 'agent_mem_rss_bytes{instance="fine"}', values: 100x8 600 600 }
      - { series: 'agent_mem_limit_bytes{instance="stuck"}', values: 500x10 }
      - { series: 'agent_mem_limit_bytes{instance="fine"}', values: 500x10 }
    alert_rule_test:
      - alertname: AgentOverMemoryLimit
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: stuck }
            exp_annotations:
              summary: stuck is over its memory limit and has not been replaced.
              description: Its replacement is slow to start, or fails. See the log.

  - name: recycles count when memory causes them, and not when age does
    interval: 5m
    input_series:
      - { series: 'agent_mem_recycles_total{instance="a",reason="forecast"}', values: 0+1x24 }
      - { series: 'agent_mem_recycles_total{instance="b",reason="age"}', values: 0+1x24 }
    alert_rule_test:
      - alertname: AgentRecyclingOften
        eval_time: 90m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: a was replaced for its memory 12 times in an hour.
              description: The leak has sped up, or the limit is close to the start-up size.

  - name: one OOM kill pages, and one crash does not
    interval: 1m
    input_series:
      - { series: 'agent_mem_failures_total{instance="a",reason="oom"}', values: 0x5 1x40 }
      - { series: 'agent_mem_failures_total{instance="a",reason="exit"}', values: 0x5 1x40 }
      - { series: 'agent_mem_failures_total{instance="b",reason="start"}', values: 0+2x45 }
    alert_rule_test:
      - alertname: AgentOomKilled
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations:
              summary: The OOM killer ended a copy on a.
              description: Memory rose faster than a copy could be replaced. Lower --max-memory, or raise the limit.
      - { alertname: AgentOomKilled, eval_time: 30m, exp_alerts: [] }
      - alertname: AgentCrashLooping
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: b }
            exp_annotations:
              summary: Copies keep failing on b.
              description: See the log for how each one ended.

  - name: a container that is killed whole pages, and other restarts do not
    interval: 1m
    input_series:
      - { series: 'kube_pod_container_status_restarts_total{namespace="bots",pod="a",container="agent"}', values: 0x5 1x40 }
      - { series: 'kube_pod_container_status_last_terminated_reason{namespace="bots",pod="a",container="agent",reason="OOMKilled"}', values: _x6 1x40 }
      - { series: 'kube_pod_container_status_restarts_total{namespace="bots",pod="b",container="agent"}', values: 0x5 1x40 }
      - { series: 'kube_pod_container_status_last_terminated_reason{namespace="bots",pod="b",container="agent",reason="Error"}', values: _x6 1x40 }
    alert_rule_test:
      - alertname: AgentContainerOomKilled
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: bots, pod: a, container: agent }
            exp_annotations:
              summary: The OOM killer ended the container of bots/a.
              description: Run stanch report on its --out folder before the pod is deleted. Lower --max-memory, or raise the limit.
      - { alertname: AgentContainerOomKilled, eval_time: 30m, exp_alerts: [] }

  - name: a pushed leak counts while its job runs, and not after it has ended
    interval: 1m
    input_series:
      - series: agent_mem_holder_growth_bytes_per_second{job="review",pipeline="running",fingerprint="9f2c41d0",holder="bot.sessions",kind="container"}
        values: 20480x30
      - series: agent_mem_holder_growth_bytes_per_second{job="review",pipeline="ended",fingerprint="9f2c41d0",holder="bot.sessions",kind="container"}
        values: 20480x30
      - { series: 'push_time_seconds{job="review",pipeline="running"}', values: 0+60x30 }
      - { series: 'push_time_seconds{job="review",pipeline="ended"}', values: 0x30 }
    alert_rule_test:
      - alertname: AgentMemoryLeak
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: review, fingerprint: 9f2c41d0, holder: bot.sessions }
            exp_annotations:
              summary: bot.sessions leaks 70.31MiB an hour across review.
              description: GET /report on any replica has the line that allocates it, and a fix.

  - name: The last push of a job that has ended raises nothing
    interval: 1m
    input_series:
      - { series: 'agent_mem_rss_bytes{job="review"}', values: 200x20 }
      - { series: 'agent_mem_limit_bytes{job="review"}', values: 100x20 }
      - { series: 'agent_mem_time_to_limit_seconds{job="review"}', values: 5x20 }
      - { series: 'push_time_seconds{job="review"}', values: 0x20 }
    alert_rule_test:
      - { eval_time: 15m, alertname: AgentOverMemoryLimit, exp_alerts: [] }
      - { eval_time: 15m, alertname: AgentMemoryLimitNear, exp_alerts: [] }

  - name: a kill pages and a near miss warns for a quarter of an hour, and other peaks stay quiet
    interval: 1m
    input_series:
      - { series: 'agent_mem_peak_timestamp_seconds{job="bot",kind="allocation",peak_outcome="killed",peak_site="bot.py:5 in read"}', values: 60x30 }
      - { series: 'agent_mem_peak_timestamp_seconds{job="bot",kind="unknown",peak_outcome="near_limit"}', values: 60x30 }
      - { series: 'agent_mem_peak_timestamp_seconds{job="bot",kind="allocation",peak_outcome="survived"}', values: 60x30 }
      - { series: 'agent_mem_peak_timestamp_seconds{job="recycled",kind="leak",peak_outcome="near_limit"}', values: 60x30 }
    alert_rule_test:
      - alertname: AgentKilledByPeak
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: bot, kind: allocation, peak_outcome: killed, peak_site: "bot.py:5 in read" }
            exp_annotations:
              summary: A process of bot was killed for memory at bot.py:5 in read.
              description: Stanch's report says what filled the limit, and has a fix.
      - alertname: AgentPeakNearLimit
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: bot, kind: unknown, peak_outcome: near_limit }
            exp_annotations:
              summary: A peak of bot left little or no memory.
              description: A larger one would be killed. Take less at once there, or raise the limit.
      - { alertname: AgentKilledByPeak, eval_time: 20m, exp_alerts: [] }
      - { alertname: AgentPeakNearLimit, eval_time: 20m, exp_alerts: [] }
