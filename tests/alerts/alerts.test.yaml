# For `promtool test rules`. Each rule must fire for one series and stay silent for a similar one.
rule_files: [../../charts/mooring/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: an address changes, but not by a change of leader
    interval: 1m
    input_series:
      - {series: 'mooring_gateway_addresses_info{gateway="shop/a", addresses="198.18.0.0/30"}', values: 1x9 stale}
      - {series: 'mooring_gateway_addresses_info{gateway="shop/a", addresses="198.18.0.8/30"}', values: _x120 1x9}
      - {series: 'mooring_gateway_addresses_info{gateway="shop/b", addresses="198.18.0.4/30", pod="old"}', values: 1x9 stale}
      - {series: 'mooring_gateway_addresses_info{gateway="shop/b", addresses="198.18.0.4/30", pod="new"}', values: _x10 1x120}
    alert_rule_test:
      - {eval_time: 100m, alertname: MooringAddressChanged}
      - eval_time: 121m
        alertname: MooringAddressChanged
        exp_alerts:
          - exp_labels: {gateway: shop/a, severity: critical}
            exp_annotations: {summary: "The addresses of shop/a have changed. Tell its partners: kubectl mooring addresses shop/a"}

  - name: the gateways
    interval: 1m
    input_series:
      - {series: 'mooring_gateway_ready{gateway="shop/down"}', values: 0x40}
      - {series: 'mooring_gateway_addresses_info{gateway="shop/down", addresses="198.18.0.0/30"}', values: 1x40}
      - {series: 'mooring_gateway_ready{gateway="shop/new"}', values: 0x40}
      - {series: 'mooring_gateway_nodes{gateway="shop/a", state="healthy"}', values: 1x40}
      - {series: 'mooring_gateway_nodes{gateway="shop/b", state="healthy"}', values: 2x40}
      - {series: 'mooring_gateway_nodes{gateway="shop/b", state="draining"}', values: 1x40}
      - {series: 'mooring_gateway_spare_addresses{gateway="shop/a"}', values: 0x40}
      - {series: 'mooring_gateway_spare_addresses{gateway="shop/surging"}', values: 1x9 0x19 1x10}
      - {series: 'mooring_gateway_trouble{gateway="shop/a", condition="Stalled", reason="PrefixLost"}', values: 1x40}
      - {series: 'mooring_gateway_trouble{gateway="shop/b", condition="Reconciling", reason="Moving"}', values: 1x40}
    alert_rule_test:
      - eval_time: 3m
        alertname: MooringGatewayDown
        exp_alerts:
          - exp_labels: {gateway: shop/down, severity: critical}
            exp_annotations: {summary: "No node sends the traffic of shop/down. See why: kubectl mooring status shop/down"}
      - {eval_time: 10m, alertname: MooringOneHealthyNode}
      - eval_time: 16m
        alertname: MooringOneHealthyNode
        exp_alerts:
          - exp_labels: {gateway: shop/a, severity: warning}
            exp_annotations: {summary: "shop/a has one healthy node left, and so no failover. Add or repair a node."}
      - {eval_time: 29m, alertname: MooringNoSpareAddress}
      - eval_time: 40m
        alertname: MooringNoSpareAddress
        exp_alerts:
          - exp_labels: {gateway: shop/a, severity: warning}
            exp_annotations: {summary: "shop/a has no address for another node. Upgrade its pool without surge, or shrink it."}
      - eval_time: 16m
        alertname: MooringGatewayInTrouble
        exp_alerts:
          - exp_labels: {gateway: shop/a, reason: PrefixLost, severity: warning}
            exp_annotations: {summary: "shop/a reports PrefixLost. See why: kubectl mooring status shop/a"}

  - name: the nodes
    interval: 1m
    input_series:
      - {series: 'mooring_ports_used{gateway="shop/a", node="gateway-0", role="nat"}', values: 52000x20}
      - {series: 'mooring_ports_used{gateway="shop/b", node="gateway-0", role="nat"}', values: 51000x20}
      - {series: 'mooring_gateways_over_share{node="worker-0", role="router"}', values: 1x20}
      - {series: 'mooring_gateways_over_share{node="worker-1", role="router"}', values: 0x20}
      - {series: 'mooring_paths{gateway="shop/a", node="worker-0", state="healthy"}', values: 0x20}
      - {series: 'mooring_paths{gateway="shop/a", node="worker-0", state="dead"}', values: 2x20}
      - {series: 'mooring_pods{gateway="shop/a", node="worker-0"}', values: 3x20}
      - {series: 'mooring_paths{gateway="shop/a", node="worker-1", state="healthy"}', values: 1x20}
      - {series: 'mooring_pods{gateway="shop/a", node="worker-1"}', values: 3x20}
      - {series: 'mooring_paths{gateway="shop/unused", node="worker-1", state="healthy"}', values: 0x20}
      - {series: 'mooring_pods{gateway="shop/unused", node="worker-1"}', values: 0x20}
      - {series: 'mooring_flow_log_dropped_total{node="worker-0"}', values: 0x14 9x5}
      - {series: 'mooring_flow_log_dropped_total{node="worker-1"}', values: 0 9x19}
    alert_rule_test:
      - eval_time: 2m
        alertname: MooringPortsRunningOut
        exp_alerts:
          - exp_labels: {gateway: shop/a, node: gateway-0, severity: warning}
            exp_annotations: {summary: "shop/a is running out of ports for one destination on gateway-0. Reuse connections or add nodes."}
      - eval_time: 2m
        alertname: MooringConnectionTableFull
        exp_alerts:
          - exp_labels: {node: worker-0, severity: warning}
            exp_annotations: {summary: "worker-0 refuses a gateway's new connections. Add nodes or raise net.netfilter.nf_conntrack_max."}
      - eval_time: 2m
        alertname: MooringWorkerCutOff
        exp_alerts:
          - exp_labels: {gateway: shop/a, node: worker-0, severity: critical}
            exp_annotations: {summary: "No node of shop/a answers worker-0. See why: kubectl mooring doctor"}
      - eval_time: 20m
        alertname: MooringFlowLogIncomplete
        exp_alerts:
          - exp_labels: {node: worker-0, severity: warning}
            exp_annotations: {summary: "The flow log of worker-0 is missing connections. Raise daemon.flowLog.linesPerSecond."}

  - name: the controller
    interval: 1m
    input_series:
      - {series: 'mooring_leader{pod="a"}', values: 1x9 0x110}
      - {series: 'mooring_leader{pod="b"}', values: 0x10 1x19 stale}
      - {series: 'mooring_azure_throttlings_total{pod="a"}', values: 0 1x59 2+1x60}
    alert_rule_test:
      - {eval_time: 20m, alertname: MooringNoLeader}
      - eval_time: 37m
        alertname: MooringNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No controller leads. Traffic goes on, but nothing is granted or repaired, and gateways' alerts are blind."}
      - {eval_time: 35m, alertname: MooringAzureThrottles}
      - eval_time: 95m
        alertname: MooringAzureThrottles
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Azure keeps throttling Mooring. Look for another client that uses up the subscription's budget."}
