//! GET: single resources and paged lists, with the spellings and nulls that Azure's answers have.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{Cloud, Resource, unsupported};
use crate::{
    Answer, Error,
    id::{Id, Kind},
    json::{each_object, fill, respell_references, text},
    message::Request,
};

impl Cloud {
    pub(super) fn read(&self, request: &Request, visible: &dyn Fn(&Id) -> bool) -> Result<Answer, Error> {
        let (path, parent) = (&request.path, request.path.parent());
        if !path.is_collection() && path.kind() == Kind::SetNic {
            let nics = self.instance_nics(self.resource(&parent)?);
            let nic = nics.into_iter().find(|nic| Id::new(text(&nic["id"])) == *path);
            return Ok(Answer::new(200, self.disguise(request, nic.ok_or_else(|| self.not_found(path))?)));
        }
        if !path.is_collection() {
            return self.show(request, path);
        }
        if path.key().ends_with("/instanceview") && parent.kind().is_compute() {
            return Ok(Answer::new(200, self.resource(&parent)?.instance_view()));
        }
        if path.is_nested() {
            self.resource(&parent).map_err(|_| self.not_found(path))?;
        }
        let instances = || self.resources.values().filter(|it| it.id.kind() == Kind::Instance && it.id.within(&parent));
        let all = match path.kind() {
            Kind::SetNic => instances().flat_map(|instance| self.instance_nics(instance)).collect(),
            Kind::SetPublicAddress => {
                instances().flat_map(|instance| self.instance_public_addresses(instance)).collect()
            }
            Kind::Other if path.is_nested() => return Err(unsupported(request)),
            kind => {
                let resource_type = path.resource_type();
                let same_type =
                    |id: &Id| kind != Kind::Other || id.resource_type().eq_ignore_ascii_case(&resource_type);
                let listed = self.below(&parent).filter(|it| it.id.kind() == kind && same_type(&it.id));
                listed.filter(|it| visible(&it.id)).map(|it| self.expanded(request, it)).collect()
            }
        };
        Ok(Answer::new(200, self.page(request, all)))
    }

    /// The answer that carries one resource.
    pub(super) fn show(&self, request: &Request, id: &Id) -> Result<Answer, Error> {
        let resource = self.resource(id)?;
        let answer = Answer::new(200, self.disguise(request, self.expanded(request, resource)));
        Ok(if id.kind() == Kind::Group { answer } else { answer.header("etag", resource.etag()) })
    }

    fn expanded(&self, request: &Request, resource: &Resource) -> Value {
        let mut view = self.view(resource);
        let expand = request.parameter("$expand").is_some_and(|expand| expand.eq_ignore_ascii_case("instanceView"));
        if expand && matches!(resource.id.kind(), Kind::Instance | Kind::Vm) {
            view["properties"]["instanceView"] = resource.instance_view();
        }
        view
    }

    /// One page. Its token is the last id so far, so a change between pages loses no other item.
    fn page(&self, request: &Request, mut all: Vec<Value>) -> Value {
        if request.third_party {
            return json!({"value": all});
        }
        let key = |item: &Value| text(&item["id"]).to_ascii_lowercase().into_bytes();
        let after = request.parameter("$skiptoken").and_then(|token| URL_SAFE_NO_PAD.decode(token).ok());
        all.sort_by_cached_key(key);
        all.retain(|item| after.as_ref().is_none_or(|after| key(item) > *after));
        let size = if after.is_none() && self.behaviour.empty_pages { 0 } else { self.behaviour.page_size.max(1) };
        let more = all.len() > size;
        all.truncate(size);
        let token = URL_SAFE_NO_PAD.encode(all.last().map_or(b"/".to_vec(), key));
        let mut page = json!({"value": all.into_iter().map(|item| self.disguise(request, item)).collect::<Value>()});
        if more {
            let kept = request.query.split('&').filter(|field| !field.contains("skiptoken="));
            let query = kept.collect::<Vec<_>>().join("&");
            page["nextLink"] = json!(format!("{}{}?{query}&$skiptoken={token}", request.origin, request.path));
        } else if self.behaviour.null_fields {
            page["nextLink"] = Value::Null;
        }
        page
    }

    /// Makes a resource as awkward to read as Azure's can be, without changing its meaning.
    fn disguise(&self, request: &Request, mut view: Value) -> Value {
        if request.third_party {
            return view;
        }
        let own = Id::new(text(&view["id"]));
        if self.behaviour.vary_case {
            // A resource that was asked for by its group keeps its spelling. Each kind of answer has one for the rest.
            let lower = matches!(own.kind(), Kind::SetNic | Kind::Instance | Kind::Nic);
            let case = if lower { str::to_ascii_lowercase } else { str::to_ascii_uppercase };
            let plain = |id: &Id| *id == own && request.path.group().is_some() && !own.is_nested();
            respell_references(&mut view, |id| (id.group().is_some() && !plain(id)).then(|| id.respell_group(case)));
        }
        if self.behaviour.null_fields {
            fill(&mut view, &json!({"tags": null, "zones": null}));
            each_object(&mut view, &mut |fields| {
                let has = |field| fields.contains_key(field);
                let absent: &[&str] = if has("addressPrefix") && !has("nextHopType") {
                    &["natGateway", "routeTable", "addressPrefixes"]
                } else if has("privateIPAllocationMethod") {
                    &["publicIPAddress"]
                } else if has("subnet") {
                    &["publicIPAddressConfiguration", "loadBalancerBackendAddressPools"]
                } else if has("prefixLength") {
                    &["ipPrefix", "publicIPAddresses"]
                } else {
                    &[]
                };
                for field in absent {
                    fields.entry(*field).or_insert(Value::Null);
                }
            });
        }
        view
    }
}
