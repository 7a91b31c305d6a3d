//! Paging, spelling, nulls and the errors of reads.

use mooring_azure_sim::{Azure, Behaviour, Pool, lab};
use serde_json::Value;

use crate::client::*;

#[tokio::test(start_paused = true)]
async fn pages_may_be_empty_and_lose_nothing_when_the_list_changes() {
    let azure = Azure::lab(0, 5);
    azure.configure(|behaviour| *behaviour = Behaviour::contrary());
    let (mut next, mut pages) = (Some(format!("{SET}/virtualMachines")), Vec::new());
    while let Some(link) = next {
        let page = get(&azure, &link).await.body;
        let ids = page["value"].as_array().unwrap().iter().map(|instance| instance["instanceId"].as_str().unwrap());
        pages.push(ids.collect::<String>());
        next = page["nextLink"].as_str().map(str::to_owned);
        if pages.len() == 2 {
            azure.delete(&instance(0)).unwrap();
        }
    }
    assert_eq!(pages, ["", "01", "23", "4"]);
}

#[tokio::test(start_paused = true)]
async fn ids_match_in_any_case_and_come_back_in_others() {
    let (azure, ..) = wired(30);
    assert_eq!(get(&azure, &SET.to_uppercase()).await.body["id"], SET);
    let all = format!("/subscriptions/{}/providers/Microsoft.Compute/virtualMachineScaleSets", lab::SUBSCRIPTION);
    assert_eq!(get(&azure, &all).await.body["value"][0]["id"], SET.replace(lab::NODE_GROUP, "MC_LAB_LAB_EASTUS"));
    let nics = get(&azure, &format!("{SET}/networkInterfaces")).await.body;
    let addresses = get(&azure, &format!("{SET}/publicIPAddresses")).await.body;
    let own = nics["value"][0]["properties"]["ipConfigurations"][1]["id"].as_str().unwrap();
    let referred = addresses["value"][0]["properties"]["ipConfiguration"]["id"].as_str().unwrap();
    assert!(own != referred && own.eq_ignore_ascii_case(referred));
}

#[tokio::test(start_paused = true)]
async fn writing_back_odd_spellings_and_nulls_changes_nothing() {
    let (azure, ..) = wired(30);
    azure.configure(|behaviour| *behaviour = Behaviour::contrary());
    let before = (azure.get(&instance(0)), azure.machines());
    let read = get(&azure, &instance(0)).await.body["properties"]["networkProfileConfiguration"].take();
    let primary = &read.pointer(CONFIGURATIONS).unwrap()[0]["properties"];
    assert_eq!(primary.get("publicIPAddressConfiguration"), Some(&Value::Null));
    wait(&azure, put(&azure, &instance(0), &instance_body(&read)).await).await;
    assert_eq!((azure.get(&instance(0)), azure.machines()), before);
}

#[tokio::test(start_paused = true)]
async fn each_mistake_has_its_error() {
    let azure = Azure::lab(0, 1);
    let cases = [
        (instance(7), (404, "ParentResourceNotFound")),
        (format!("{}x", lab::SUBNET_ID), (404, "NotFound")),
        (format!("{SET}x"), (404, "ResourceNotFound")),
        (SET.replace(lab::SUBSCRIPTION, "other"), (404, "SubscriptionNotFound")),
        (format!("{ORIGIN}{SET}"), (400, "MissingApiVersionParameter")),
        (format!("{ORIGIN}{SET}/networkInterfaces?api-version=2024-07-01"), (400, "NoRegisteredProviderFound")),
        ("/".to_owned(), (404, "MissingSubscription")),
    ];
    for (path, outcome) in cases {
        assert_eq!(get(&azure, &path).await.outcome(), outcome, "{path}");
    }
    azure.configure(|behaviour| *behaviour = Behaviour::contrary());
    let gone = get(&azure, &instance(7)).await;
    assert_eq!(gone.status, 400);
    assert!(gone.body["Error"]["Message"].as_str().unwrap().contains("not an active"));
}

/// Every field of every kind of resource is replaced in turn by values of other types.
#[test]
fn a_mangled_body_is_refused_or_stored_but_never_a_crash() {
    fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(name, it)| pointers(it, format!("{at}/{name}"), all)),
            Value::Array(list) => {
                list.iter().enumerate().for_each(|(index, it)| pointers(it, format!("{at}/{index}"), all))
            }
            _ => {}
        }
        all.push(at);
    }
    let (azure, prefix, _) = wired(30);
    let pool = Pool::virtual_machines("vms", 1);
    azure.add_pool(&pool).unwrap();
    for id in [SET, &instance(0), &prefix, &pool.nic_id(0), lab::SUBNET_ID] {
        let (original, mut all) = (azure.get(id).unwrap(), Vec::new());
        pointers(&original, String::new(), &mut all);
        let mut refused = 0;
        for (pointer, wrong) in all.iter().flat_map(|it| [Value::Null, "x".into(), vec![1].into()].map(|to| (it, to))) {
            let mut body = original.clone();
            *body.pointer_mut(pointer).unwrap() = wrong;
            refused += usize::from(azure.put(id, body).is_err());
        }
        assert!(refused > 0, "{id}");
        azure.put(id, original).unwrap();
    }
}
