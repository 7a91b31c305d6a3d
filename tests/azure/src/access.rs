//! Who may do what: role assignments, deny assignments and Azure Policy.

use std::collections::BTreeSet;

use axum::http::Method;
use serde_json::{Value, json};

use crate::{
    Error,
    cloud::is_operation,
    id::Id,
    json::{items, references, text},
    message::Request,
};

/// An Azure Policy assignment with the effect `deny`.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The assignment's name, which the refusal gives.
    pub name: String,
    /// The type whose writes are refused, such as `Microsoft.Network/publicIPPrefixes`.
    pub resource_type: String,
    /// A tag that lets a write pass.
    pub unless_tag: Option<String>,
}

/// One block of a role's permissions, at one scope.
struct Grant {
    actions: Vec<String>,
    not_actions: Vec<String>,
    scope: Id,
}

impl Grant {
    fn covers(&self, action: &str) -> bool {
        let action = action.to_ascii_lowercase();
        let any = |patterns: &[String]| patterns.iter().any(|pattern| wildcard(pattern, &action));
        any(&self.actions) && !any(&self.not_actions)
    }
}

#[derive(Default)]
pub(crate) struct Access {
    /// Everything is allowed until a role is assigned.
    grants: Option<Vec<Grant>>,
    pub denied: Vec<Id>,
    pub policies: Vec<Policy>,
    pub used: BTreeSet<String>,
}

impl Access {
    /// Assigns a role, given in the Azure CLI's form or the REST API's.
    pub fn assign(&mut self, role: &Value, scopes: &[&str]) -> Result<(), Error> {
        let definition = role.get("properties").unwrap_or(role);
        let blocks = definition.get("permissions").map_or(std::slice::from_ref(definition), items);
        let list = |block: &Value, name: &str| -> Vec<String> {
            let field = block.as_object().into_iter().flatten().find(|(key, _)| key.eq_ignore_ascii_case(name));
            field.into_iter().flat_map(|(_, list)| items(list)).map(|it| text(it).to_ascii_lowercase()).collect()
        };
        if blocks.iter().all(|block| list(block, "actions").is_empty()) {
            return Err(Error::bad("InvalidRoleDefinition", "The role definition has no actions."));
        }
        let grants = self.grants.get_or_insert_default();
        for block in blocks {
            let (actions, not_actions) = (list(block, "actions"), list(block, "notActions"));
            let grant = |scope| Grant { actions: actions.clone(), not_actions: not_actions.clone(), scope };
            grants.extend(scopes.iter().map(|scope| grant(Id::new(scope))));
        }
        Ok(())
    }

    /// Whether some grant has the action, at a scope that `reaches` accepts.
    fn grants(&self, action: &str, reaches: impl Fn(&Id) -> bool) -> bool {
        self.grants.as_ref().is_none_or(|all| all.iter().any(|grant| reaches(&grant.scope) && grant.covers(action)))
    }

    pub fn may_read(&self, id: &Id) -> bool {
        self.grants(&format!("{}/read", id.resource_type()), |scope| id.within(scope))
    }

    /// Refuses a request that the caller may not make, and records the actions of one that it may.
    pub fn check(&mut self, request: &Request, client: &str, lists_are_filtered: bool) -> Result<(), Error> {
        let path = &request.path;
        if is_operation(path) {
            return Ok(());
        }
        let verb = match request.method {
            Method::GET => "read",
            Method::DELETE => "delete",
            Method::POST => "action",
            _ => "write",
        };
        let action = format!("{}/{verb}", path.resource_type());
        let filtered = lists_are_filtered && verb == "read" && path.is_collection() && !path.is_nested();
        let caller = format!("The client '{client}' with object id '{client}'");
        if !self.grants(&action, |scope| path.within(scope) || filtered && scope.within(&path.parent())) {
            let message = format!(
                "{caller} does not have authorization to perform action '{action}' over scope '{path}' or the scope is \
                 invalid. If access was recently granted, please refresh your credentials."
            );
            return Err(Error::new(403, "AuthorizationFailed", message));
        }
        let permitted = format!("{caller} has permission to perform action '{action}' on scope '{path}'; however,");
        if let Some(scope) = self.denied.iter().find(|scope| verb != "read" && path.within(scope)) {
            let message =
                format!("{permitted} the access is denied because of the deny assignment at scope '{scope}'.");
            return Err(Error::new(403, "DenyAssignmentAuthorizationFailed", message));
        }
        let mut used = vec![action];
        for link in references(&request.body).iter().filter(|link| !link.within(&path.root())) {
            let Some(needed) = linked_action(link) else { continue };
            // No role here reaches another subscription, which is where AKS keeps its images.
            if !link.within(&path.truncate(2)) || !self.grants(&needed, |scope| link.within(scope)) {
                let message = format!(
                    "{permitted} it does not have permission to perform action(s) '{needed}' on the linked scope(s) \
                     '{link}' (respectively) or the linked scope(s) are invalid."
                );
                return Err(Error::new(403, "LinkedAuthorizationFailed", message));
            }
            used.push(needed);
        }
        self.used.extend(used);
        if verb == "write" { self.check_policies(request) } else { Ok(()) }
    }

    fn check_policies(&self, request: &Request) -> Result<(), Error> {
        let tags = || request.body["tags"].as_object().into_iter().flat_map(|tags| tags.keys());
        let broken = self.policies.iter().find(|policy| {
            policy.resource_type.eq_ignore_ascii_case(&request.path.resource_type())
                && !policy.unless_tag.iter().any(|wanted| tags().any(|tag| tag.eq_ignore_ascii_case(wanted)))
        });
        let Some(Policy { name: policy, .. }) = broken else { return Ok(()) };
        let (name, identifiers) = (request.path.name(), json!([{"policyAssignment": {"name": policy}}]));
        let message = format!("Resource '{name}' was disallowed by policy. Policy identifiers: '{identifiers}'.");
        Err(Error::new(403, "RequestDisallowedByPolicy", message)
            .with("target", json!(name))
            .with("additionalInfo", json!([{"type": "PolicyViolation", "info": {"policyAssignmentName": policy}}])))
    }
}

/// The action that naming a resource in a body takes.
fn linked_action(link: &Id) -> Option<String> {
    let resource_type = link.resource_type();
    let verb = match resource_type.to_ascii_lowercase().as_str() {
        _ if link.kind().is_joined() => "join/action",
        "microsoft.network/loadbalancers/inboundnatpools" | "microsoft.network/loadbalancers/inboundnatrules" => {
            "join/action"
        }
        "microsoft.network/applicationsecuritygroups" => "joinIpConfiguration/action",
        "microsoft.compute/galleries/images/versions" => "read",
        _ => return None,
    };
    Some(format!("{resource_type}/{verb}"))
}

/// Matches a pattern in which `*` stands for any text.
fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
    let rest = text.strip_prefix(head);
    rest.is_some_and(|rest| (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|end| wildcard(tail, end)))
}
