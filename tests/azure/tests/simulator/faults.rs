//! Throttling, injected faults, the hook and the log.

use std::time::Duration;

use mooring_azure_sim::{Azure, Effect, Fault, lab};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::client::*;

#[tokio::test(start_paused = true)]
async fn a_scale_set_takes_twelve_writes_and_then_four_a_minute() {
    let (azure, _, profile) = world(30);
    let body = set_body(&azure, &profile);
    for _ in 0..12 {
        assert_eq!(put(&azure, SET, &body).await.status, 200);
        azure.settle();
    }
    let refused = put(&azure, SET, &body).await;
    assert_eq!((refused.outcome(), refused.header("retry-after")), ((429, "OperationNotAllowed"), Some("15")));
    assert_eq!(refused.body["error"]["details"][0]["code"], "TooManyRequests");
    assert_eq!(put(&azure, &instance(0), &instance_body(&profile)).await.status, 200, "it has its own bucket");
    sleep(Duration::from_secs(14)).await;
    assert_eq!(put(&azure, SET, &body).await.header("retry-after"), Some("1"));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(put(&azure, SET, &body).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn reads_run_out_at_the_documented_counts() {
    let cases = [(Some(SET), 36), (Some(lab::SUBNET_ID), 250), (None, 45)];
    for (path, size) in cases {
        let azure = Azure::lab(0, 0);
        let accepted = put(&azure, &prefix_id("a"), &prefix_body(30)).await;
        let path = path.or(accepted.header("azure-asyncoperation")).unwrap();
        for _ in 0..size {
            assert_eq!(get(&azure, path).await.status, 200);
        }
        assert_eq!(get(&azure, path).await.status, 429, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn injected_throttling_closes_the_whole_subscription() {
    let azure = Azure::lab(0, 0);
    azure.inject(Fault::once("GET", "vmss$", Effect::Throttled { retry_after: Some(1200) }));
    assert_eq!(get(&azure, &format!("{SET}/virtualMachines")).await.status, 200);
    assert_eq!(get(&azure, SET).await.header("retry-after"), Some("1200"));
    sleep(Duration::from_secs(1199)).await;
    assert_eq!(get(&azure, lab::SUBNET_ID).await.outcome(), (429, "SubscriptionRequestsThrottled"));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(get(&azure, SET).await.status, 200);
}

#[tokio::test(start_paused = true)]
async fn each_effect_has_its_answer_and_its_result() {
    let cases = [
        (Effect::Conflict, 409, false),
        (Effect::PreconditionFailed, 412, false),
        (Effect::Throttled { retry_after: None }, 429, false),
        (Effect::Locked, 429, false),
        (Effect::ServerError, 500, false),
        (Effect::TimeoutAfterApply, 504, true),
        (Effect::HangAfterApply, 0, true),
        (Effect::Hang, 0, false),
        (Effect::AcceptedThenFailed, 200, false),
    ];
    for (effect, status, works) in cases {
        let (azure, _, profile) = world(30);
        let (path, body) = (instance(0), instance_body(&profile));
        azure.inject(Fault::once("put", "/VIRTUALMACHINES/0", effect.clone()));
        let reply = timeout(Duration::from_secs(300), put(&azure, &path, &body)).await;
        azure.settle();
        let secondaries = || machine(&azure, "gateway-0").secondaries.len();
        assert_eq!((reply.map_or(0, |reply| reply.status), secondaries() == 1), (status, works), "{effect:?}");
        assert_eq!(azure.log()[0].status, status);
        wait(&azure, put(&azure, &path, &body).await).await;
        assert_eq!(secondaries(), 1, "{effect:?} strikes once");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_removal_looks_done_and_still_holds_the_prefix() {
    let (azure, prefix, _) = world(30);
    let plain = azure.get(&instance(0)).unwrap()["properties"]["networkProfileConfiguration"].take();
    azure.put(&instance(0), instance_body(&profile(&azure, &prefix))).unwrap();
    azure.inject(Fault::once("PUT", "", Effect::AcceptedThenFailed));
    assert_eq!(wait(&azure, put(&azure, &instance(0), &instance_body(&plain)).await).await["status"], "Failed");
    assert_eq!(azure.get(&instance(0)).unwrap()["properties"]["networkProfileConfiguration"], plain);
    assert_eq!(azure.delete(&prefix).unwrap_err().code, "InUsePublicIpPrefixCannotBeDeleted");
}

#[tokio::test(start_paused = true)]
async fn a_prefix_whose_creation_failed_has_no_range_until_it_is_written_again() {
    let (azure, id) = (Azure::lab(0, 0), prefix_id("a"));
    azure.inject(Fault::once("PUT", "", Effect::AcceptedThenFailed));
    for status in ["Failed", "Succeeded"] {
        assert_eq!(wait(&azure, put(&azure, &id, &prefix_body(30)).await).await["status"], status);
        assert_eq!(azure.get(&id).unwrap()["properties"]["ipPrefix"].is_null(), status == "Failed");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_repeats() {
    let azure = Azure::lab(0, 0);
    azure.inject(Fault { method: None, path: None, times: 2, effect: Effect::ServerError });
    for status in [500, 500, 200] {
        assert_eq!(get(&azure, SET).await.status, status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hook_can_edit_between_a_read_and_a_write_and_stays_out_of_the_log() {
    let (azure, _, profile) = world(30);
    azure.on_request(|azure, call| {
        if call.index == 1 {
            azure.scale(&call.path, 3).unwrap();
        }
        None
    });
    let (read, body) = (get(&azure, SET).await, set_body(&azure, &profile));
    send(&azure, "PUT", SET, read.header("etag"), &body).await;
    let log = azure.log();
    let seen: Vec<_> =
        log.iter().map(|it| (&*it.method, &*it.path, it.status, &it.body, it.if_match.as_deref())).collect();
    assert_eq!(seen, [("GET", SET, 200, &Value::Null, None), ("PUT", SET, 412, &body, Some("\"1\""))]);
}
