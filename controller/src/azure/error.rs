//! Azure's errors, sorted by what the user can do about them.

use serde_json::Value;

use crate::{
    problem::{Problem, Reason},
    settings::given,
};

/// An error as Resource Manager words it, in an answer or in an operation's result.
#[derive(Debug, Default)]
pub struct ArmError {
    /// The HTTP status; an operation's failure has none.
    status: Option<u16>,
    /// The code, then those of the details.
    codes: Vec<String>,
    messages: Vec<String>,
}

impl ArmError {
    pub fn new(status: Option<u16>, body: &Value) -> Self {
        let mut error = Self { status, ..Self::default() };
        error.collect(field(body, "error").unwrap_or(body));
        error
    }

    fn collect(&mut self, error: &Value) {
        let text = |name| field(error, name).and_then(Value::as_str).and_then(given).map(String::from);
        self.codes.extend(text("code"));
        self.messages.extend(text("message"));
        for detail in field(error, "details").and_then(Value::as_array).into_iter().flatten() {
            self.collect(detail);
        }
    }

    fn has(&self, codes: &[&str]) -> bool {
        self.codes.iter().any(|code| codes.iter().any(|known| code.eq_ignore_ascii_case(known)))
    }

    fn says(&self, words: &str) -> bool {
        self.codes.iter().chain(&self.messages).any(|text| text.to_lowercase().contains(words))
    }

    /// Whether Azure itself says that the resource does not exist. A proxy's bare 404 does not.
    pub fn is_gone(&self) -> bool {
        let missing = self.has(&["ResourceNotFound", "ResourceGroupNotFound", "NotFound", "ParentResourceNotFound"]);
        (self.status == Some(404) && missing) || self.says("not an active virtual machine scale set")
    }

    /// The network provider also answers 429 for a lock on one resource, which need not stop other calls.
    pub fn is_throttling(&self) -> bool {
        self.status == Some(429) && !self.has(&["RetryableError"])
    }

    /// What to tell the user about the failure of `attempt`, such as "write ID".
    pub fn explain(&self, attempt: &str) -> Problem {
        let (reason, advice) = self.classify();
        let status = self.status.map(|status| format!("{status} ")).unwrap_or_default();
        let (codes, messages) = (self.codes.join(", "), self.messages.join(" "));
        reason.because(format!("cannot {attempt}: {advice}. Azure said: {status}{codes}: {messages}"))
    }

    fn classify(&self) -> (Reason, &'static str) {
        const BUSY: [&str; 7] = [
            "AnotherOperationInProgress",
            "Conflict",
            "OperationPreempted",
            "RetryableError",
            "InUsePublicIpPrefixCannotBeDeleted",
            "PublicIPAddressCannotBeDeleted",
            "CanceledAndSupersededDueToAnotherOperation",
        ];
        const AGAIN: &str = "Mooring tries again";
        if self.says("deny assignment") || self.has(&["DenyAssignmentAuthorizationFailed", "ScopeLocked"]) {
            (Reason::DenyAssignment, "remove the deny assignment or lock, such as AKS's node resource group lockdown")
        } else if self.has(&["RequestDisallowedByPolicy"]) {
            (Reason::PolicyRefused, "meet the Azure Policy, with spec.tags if it asks for tags, or get an exemption")
        } else if self.has(&["AuthorizationFailed", "LinkedAuthorizationFailed"]) {
            (Reason::PermissionMissing, "give Mooring's identity the action at the scope that Azure names")
        } else if self.status == Some(401) {
            (Reason::CredentialsRejected, "check that the cloud config's tenant is the subscription's")
        } else if self.has(&["SubnetIsFull"]) {
            (Reason::SubnetFull, "free addresses in the pool's subnet, or use a pool in a larger one")
        } else if self.says("countlimitreached") || self.says("quota") {
            (Reason::QuotaExceeded, "raise the subscription's quota, or release addresses")
        } else if self.says("publicipprefixoutofipaddresses") {
            (Reason::AddressesExhausted, "the prefix has no free address; shrink the pool or free one")
        } else if self.has(&["ResourceGroupNotFound"]) {
            (Reason::AzureRefused, "create the resource group, or name another")
        } else if self.has(&BUSY) || matches!(self.status, Some(409 | 412 | 429)) || self.is_gone() {
            (Reason::AzureConflict, AGAIN)
        } else {
            match self.status {
                None => (Reason::OperationFailed, AGAIN),
                Some(400..=499) if !self.codes.is_empty() => (Reason::AzureRefused, "correct what Azure names"),
                Some(_) => (Reason::AzureUnavailable, AGAIN),
            }
        }
    }
}

/// Some providers capitalise the keys of an error.
fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    object.as_object()?.iter().find_map(|(key, value)| key.eq_ignore_ascii_case(name).then_some(value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn capitalised_keys_and_details_are_read() {
        let body = json!({"Error": {"Code": "Outer", "Details": [{"Code": "SubnetIsFull", "Message": "no\nroom"}]}});
        let problem = ArmError::new(None, &body).explain("write x");
        assert_eq!(problem.reason, Reason::SubnetFull);
        assert!(problem.message.ends_with("Outer, SubnetIsFull: no room"), "{problem}");
    }

    #[test]
    fn only_azures_own_word_makes_a_resource_gone() {
        let gone = |body| ArmError::new(Some(404), &body).is_gone();
        assert!(gone(json!({"error": {"code": "ResourceGroupNotFound"}})));
        assert!(!gone(Value::Null) && !gone(json!({"error": {"code": "SubscriptionNotFound"}})));
    }
}
