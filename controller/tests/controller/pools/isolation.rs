//! One broken gateway neither holds up nor disturbs the others, although they share a write.

use super::*;

/// Starts `old`, then applies `bad` among seven good gateways, which must all be served within `seconds`.
async fn others_converge(rig: &mut Rig, bad: Value, seconds: u64) {
    rig.apply("old", json!({}));
    rig.converge().await;
    let before = rig.status("old");
    let good = ["a", "b", "c", "d", "e", "f", "g"];
    good.iter().for_each(|name| rig.apply(name, json!({})));
    rig.apply("bad", bad);
    rig.until(seconds, |rig| {
        assert_eq!(rig.status("old"), before);
        good.iter().all(|name| rig.is_done(name))
    })
    .await;
    assert!(!rig.is_done("bad"));
}

#[tokio::test(start_paused = true)]
async fn a_gateway_whose_prefix_never_comes() {
    let mut rig = Rig::lab(2);
    rig.azure.inject(Fault::always("PUT", "default-bad", Effect::Hang));
    others_converge(&mut rig, json!({}), 75).await;
}

#[tokio::test(start_paused = true)]
async fn a_gateway_whose_prefix_may_not_be_joined() {
    let mut rig = Rig::lab(2);
    rig.azure.configure(|behaviour| behaviour.lists_are_filtered = false);
    rig.azure.add_group("theirs").unwrap();
    let prefix = rig.azure.add_prefix("theirs", "p", 30).unwrap();
    assign(&rig.azure, &json!({"actions": ["*"]}), &GROUPS);
    rig.azure.assign_role(&json!({"actions": ["*/read"]}), &[&prefix]).unwrap();
    others_converge(&mut rig, json!({"publicIpPrefixId": prefix}), 45).await;
    assert_says(&rig.until_reason("bad", "PermissionMissing").await, &["publicIPPrefixes/join/action", &prefix]);
    rig.azure.clear_access();
    rig.converge().await;
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_fails_the_write_without_being_named() {
    let refusal = Effect::Error { status: 400, code: "Unheard".into(), message: "No.".into() };
    for (effect, reason) in [(refusal, "AzureRefused"), (Effect::AcceptedThenFailed, "OperationFailed")] {
        let mut rig = Rig::lab(2);
        rig.azure.on_request(move |_, call| {
            (call.path.contains("virtualMachines/") && call.body.to_string().contains("default-bad"))
                .then(|| effect.clone())
        });
        others_converge(&mut rig, json!({}), 240).await;
        rig.until_reason("bad", reason).await;
        rig.apply("late", json!({}));
        rig.until(75, |rig| rig.is_done("late")).await;
        rig.azure.clear_faults();
        rig.converge().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_surge_past_one_full_prefix_leaves_the_new_node_to_the_others() {
    let mut rig = Rig::lab(2);
    rig.apply("small", json!({"publicIpPrefixSize": 31}));
    rig.apply("large", json!({}));
    rig.converge().await;
    assert_eq!(rig.azure.scale(SET, 3).unwrap_err().code, "PublicIpPrefixOutOfIpAddressesForVMScaleSet");
    rig.until(75, |rig| rig.senders("large").len() == 3).await;
    assert_says(
        &rig.until_reason("small", "AddressesExhausted").await,
        &["2 addresses", "gateway-2", &rig.prefix("small")],
    );
    assert!(rig.is("small", "Ready") && rig.is("small", "Degraded") && !rig.is("small", "Stalled"));
    assert_eq!(rig.senders("small"), ["gateway-0", "gateway-1"]);

    rig.azure.delete(&instance(0)).unwrap();
    rig.until(45, |rig| rig.senders("small") == ["gateway-1", "gateway-2"]).await;
    rig.converge().await;
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_always_fails_holds_up_no_other() {
    let mut rig = Rig::lab(3);
    rig.azure.inject(Fault::always("PUT", "virtualMachines/0$", Effect::AcceptedThenFailed));
    rig.apply("gw", json!({}));
    rig.until(45, |rig| rig.senders("gw") == ["gateway-1", "gateway-2"]).await;
    rig.run_for(300).await;
    rig.apply("late", json!({}));
    rig.until(60, |rig| rig.senders("late") == ["gateway-1", "gateway-2"]).await;
    assert!(rig.is("gw", "Ready") && rig.azure.log().iter().all(|entry| entry.status != 429));
}
