groups:
  - name: mooring
    rules:
      - alert: MooringAddressChanged
        expr: count by (gateway) (group by (gateway, addresses) (last_over_time(mooring_gateway_addresses_info[1d]))) > 1
        labels: {severity: critical}
        annotations:
          summary: "The addresses of {{ $labels.gateway }} have changed. Tell its partners: kubectl mooring addresses {{ $labels.gateway }}"
      - alert: MooringGatewayDown
        expr: max by (gateway) (mooring_gateway_ready) == 0 and on (gateway) mooring_gateway_addresses_info
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No node sends the traffic of {{ $labels.gateway }}. See why: kubectl mooring status {{ $labels.gateway }}"
      - alert: MooringWorkerCutOff
        expr: >-
          sum by (gateway, node) (mooring_paths{state!~"suspect|dead"}) == 0
          and on (gateway, node) mooring_pods > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.gateway }} answers {{ $labels.node }}. See why: kubectl mooring doctor"
      - alert: MooringOneHealthyNode
        expr: max by (gateway) (mooring_gateway_nodes{state="healthy"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gateway }} has one healthy node left, and so no failover. Add or repair a node."
      - alert: MooringNoSpareAddress
        expr: min by (gateway) (mooring_gateway_spare_addresses) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gateway }} has no address for another node. Upgrade its pool without surge, or shrink it."
      - alert: MooringPortsRunningOut
        expr: max by (gateway, node) (mooring_ports_used) > 0.8 * 64512
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gateway }} is running out of ports for one destination on {{ $labels.node }}. Reuse connections or add nodes."
      - alert: MooringConnectionTableFull
        expr: max by (node) (mooring_gateways_over_share) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} refuses a gateway's new connections. Add nodes or raise net.netfilter.nf_conntrack_max."
      - alert: MooringGatewayInTrouble
        expr: max by (gateway, reason) (mooring_gateway_trouble{condition=~"Stalled|Degraded"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gateway }} reports {{ $labels.reason }}. See why: kubectl mooring status {{ $labels.gateway }}"
      - alert: MooringNoLeader
        expr: absent(mooring_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No controller leads. Traffic goes on, but nothing is granted or repaired, and gateways' alerts are blind."
      - alert: MooringAzureThrottles
        expr: sum(increase(mooring_azure_throttlings_total[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Azure keeps throttling Mooring. Look for another client that uses up the subscription's budget."
      - alert: MooringFlowLogIncomplete
        expr: sum by (node) (increase(mooring_flow_log_dropped_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The flow log of {{ $labels.node }} is missing connections. Raise daemon.flowLog.linesPerSecond."
