data "external" "egress" {
  program = ["kubectl", "mooring", "addresses", "shop/partner", "--output", "terraform"]
}

data "external" "pools" {
  program = ["kubectl", "mooring", "pools", "--output", "terraform"]
}

output "allow_list" {
  value = split(",", data.external.egress.result["shop/partner"])
}

output "scale_set_id" {
  value = data.external.pools.result["gwpool.id"]
}
