//! Resource ids and collection paths, which compare without regard to case.

use std::{cmp::Ordering, fmt};

/// The resource types that have rules of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Group,
    ScaleSet,
    Instance,
    SetNic,
    SetPublicAddress,
    Vm,
    Nic,
    Prefix,
    PublicAddress,
    Network,
    Subnet,
    RouteTable,
    Route,
    NatGateway,
    SecurityGroup,
    LoadBalancer,
    BackendPool,
    Other,
}

const TYPES: &[(Kind, &str)] = &[
    (Kind::Group, "Microsoft.Resources/resourceGroups"),
    (Kind::ScaleSet, "Microsoft.Compute/virtualMachineScaleSets"),
    (Kind::Instance, "Microsoft.Compute/virtualMachineScaleSets/virtualMachines"),
    (Kind::SetNic, "Microsoft.Compute/virtualMachineScaleSets/networkInterfaces"),
    (Kind::SetNic, "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/networkInterfaces"),
    (Kind::SetPublicAddress, "Microsoft.Compute/virtualMachineScaleSets/publicIPAddresses"),
    (Kind::Vm, "Microsoft.Compute/virtualMachines"),
    (Kind::Nic, "Microsoft.Network/networkInterfaces"),
    (Kind::Prefix, "Microsoft.Network/publicIPPrefixes"),
    (Kind::PublicAddress, "Microsoft.Network/publicIPAddresses"),
    (Kind::Network, "Microsoft.Network/virtualNetworks"),
    (Kind::Subnet, "Microsoft.Network/virtualNetworks/subnets"),
    (Kind::RouteTable, "Microsoft.Network/routeTables"),
    (Kind::Route, "Microsoft.Network/routeTables/routes"),
    (Kind::NatGateway, "Microsoft.Network/natGateways"),
    (Kind::SecurityGroup, "Microsoft.Network/networkSecurityGroups"),
    (Kind::LoadBalancer, "Microsoft.Network/loadBalancers"),
    (Kind::BackendPool, "Microsoft.Network/loadBalancers/backendAddressPools"),
];

impl Kind {
    /// The property that holds this kind's children, which can also be addressed on their own.
    pub fn embedded(self) -> Option<&'static str> {
        match self {
            Self::Network => Some("subnets"),
            Self::RouteTable => Some("routes"),
            Self::LoadBalancer => Some("backendAddressPools"),
            _ => None,
        }
    }

    /// Whether the compute provider, with its own ETags and operations, owns this kind.
    pub fn is_compute(self) -> bool {
        matches!(self, Self::ScaleSet | Self::Instance | Self::Vm)
    }

    /// Whether other resources attach to this kind, which takes its `join` action and keeps it from being deleted.
    pub fn is_joined(self) -> bool {
        use Kind::*;
        matches!(self, Nic | Prefix | PublicAddress | Subnet | RouteTable | NatGateway | SecurityGroup | BackendPool)
    }
}

/// A path below `/subscriptions`. An even number of segments names a resource, an odd number a collection or action.
#[derive(Clone, Debug)]
pub(crate) struct Id {
    text: String,
    key: String,
    kind: Kind,
}

impl Id {
    pub fn new(path: &str) -> Self {
        let text = path.trim_end_matches('/').to_owned();
        let mut id = Self { key: text.to_ascii_lowercase(), text, kind: Kind::Other };
        let written = id.resource_type();
        id.kind = TYPES.iter().find(|(_, name)| name.eq_ignore_ascii_case(&written)).map_or(Kind::Other, |row| row.0);
        id
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The lower-case form.
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn segments(&self) -> Vec<&str> {
        self.text.split('/').skip(1).collect()
    }

    pub fn name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_collection(&self) -> bool {
        self.segments().len() % 2 == 1
    }

    /// The type, such as `Microsoft.Network/virtualNetworks/subnets`, in Azure's own spelling where that is known.
    pub fn resource_type(&self) -> String {
        let segments = self.segments();
        let written = match segments.chunks(2).position(|pair| pair[0].eq_ignore_ascii_case("providers")) {
            Some(pair) => {
                let rest = &segments[pair * 2 + 1..];
                let types = rest.iter().take(1).chain(rest.iter().skip(1).step_by(2));
                types.copied().collect::<Vec<_>>().join("/")
            }
            None => format!("Microsoft.Resources/{}", segments.get(2).unwrap_or(&"subscriptions")),
        };
        TYPES.iter().find(|(_, name)| name.eq_ignore_ascii_case(&written)).map_or(written, |row| row.1.to_owned())
    }

    /// The first `count` segments.
    pub fn truncate(&self, count: usize) -> Self {
        Self::new(&self.text.split('/').take(count + 1).collect::<Vec<_>>().join("/"))
    }

    /// The resource group that this is, or is in.
    pub fn group(&self) -> Option<Self> {
        Some(self.truncate(4)).filter(|group| group.kind == Kind::Group && !group.is_collection())
    }

    /// The resource, group or subscription directly above.
    pub fn parent(&self) -> Self {
        let above = self.truncate(self.segments().len().saturating_sub(1) / 2 * 2);
        match above.segments()[..] {
            [ref scope @ .., providers, _] if providers.eq_ignore_ascii_case("providers") => {
                above.truncate(scope.len())
            }
            _ => above,
        }
    }

    /// The top-level resource: the scale set of an instance, the network of a subnet.
    pub fn root(&self) -> Self {
        self.truncate(8)
    }

    pub fn is_nested(&self) -> bool {
        self.segments().len() > 8
    }

    pub fn child(&self, collection: &str, name: &str) -> Self {
        Self::new(&format!("{self}/{collection}/{name}"))
    }

    /// Whether this is `scope` or lies below it.
    pub fn within(&self, scope: &Self) -> bool {
        self.key.strip_prefix(&scope.key).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// The same id with its group's name in another case.
    pub fn respell_group(&self, case: fn(&str) -> String) -> String {
        let respell = |(at, segment)| if at == 4 { case(segment) } else { str::to_owned(segment) };
        self.text.split('/').enumerate().map(respell).collect::<Vec<_>>().join("/")
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl serde::Serialize for Id {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Id {}

impl PartialOrd for Id {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Id {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key.cmp(&other.key)
    }
}
