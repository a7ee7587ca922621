//! Password prompts, answered by an agent that the test controls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use futures_lite::future::block_on;
use unspool_tests::client::{Object, process_target};
use zbus::{OwnedVariant, Variant};

use super::*;

#[derive(Debug)]
struct Prompt {
    action: String,
    cookie: String,
    /// Dropping this closes the prompt.
    _open: async_channel::Sender<()>,
}

#[derive(Clone, Default)]
struct Prompts(Arc<Mutex<Vec<Prompt>>>);

#[zbus::interface(name = "org.freedesktop.PolicyKit1.AuthenticationAgent")]
impl Prompts {
    async fn begin_authentication(
        &self,
        action: String,
        _message: String,
        _icon: String,
        _details: HashMap<String, String>,
        cookie: String,
        _identities: Vec<(String, HashMap<String, OwnedVariant>)>,
    ) {
        let (_open, closed) = async_channel::bounded(1);
        self.0.lock().unwrap().push(Prompt {
            action,
            cookie,
            _open,
        });
        let _ = closed.recv().await;
    }

    fn cancel_authentication(&self, cookie: String) {
        self.0
            .lock()
            .unwrap()
            .retain(|prompt| prompt.cookie != cookie);
    }
}

/// The agent for every connection of this process.
struct Agent {
    root: Client,
    prompts: Prompts,
}

impl Agent {
    fn register() -> Self {
        let (root, prompts) = (Client::connect(User::Root), Prompts::default());
        block_on(root.0.object_server().at("/agent", prompts.clone())).unwrap();
        let pid = std::process::id();
        let started = unspool_perf::tasks::Stat::of(pid as i32).unwrap().started;
        let process = Options::from([("pid", pid.into()), ("start-time", started.into())]);
        let arguments = (("unix-process", process), "C", "/agent");
        let () = (root.call(Object::POLKIT, "RegisterAuthenticationAgent", &arguments)).unwrap();
        Self { root, prompts }
    }

    fn wait_for_prompts(&self, count: usize) {
        wait_until("prompts", || self.prompts.0.lock().unwrap().len() == count);
    }

    /// Waits for a prompt, answers it, and returns its action.
    fn answer(&self, rightly: bool) -> String {
        self.wait_for_prompts(1);
        let prompt = self.prompts.0.lock().unwrap().remove(0);
        if rightly {
            let root = ("unix-user", HashMap::from([("uid", Variant::from(0_u32))]));
            let (method, arguments) = (
                "AuthenticationAgentResponse2",
                (0_u32, &prompt.cookie, root),
            );
            let () = self.root.call(Object::POLKIT, method, &arguments).unwrap();
        }
        prompt.action
    }
}

fn list_processes(client: &Client) -> JoinHandle<zbus::Result<Vec<i32>>> {
    let client = client.clone();
    thread::spawn(move || client.call(Object::SERVICE, "ListProcesses", &()))
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn a_password_lets_parallel_calls_through_and_a_wrong_one_does_not() {
    isolated(|| {
        let (_rig, agent) = (Rig::start(), Agent::register());
        let client = Client::connect(User::Prompted);
        let call = list_processes(&client);
        agent.answer(false);
        assert_refused(call.join().unwrap(), "AccessDenied", "does not grant");

        let calls: Vec<_> = (0..8).map(|_| list_processes(&client)).collect();
        assert_eq!(agent.answer(true), "org.gnome.sysprof3.profile");
        for call in calls {
            assert!(call.join().unwrap().unwrap().contains(&1));
        }
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn prompts_are_capped_hold_up_no_one_and_close_when_their_caller_leaves() {
    isolated(|| {
        let (_rig, agent) = (Rig::start(), Agent::register());
        let waiting: Vec<_> = (0..3).map(|_| Client::connect(User::Prompted)).collect();
        let _calls: Vec<_> = waiting.iter().map(list_processes).collect();
        agent.wait_for_prompts(3);
        let fourth = list_processes(&Client::connect(User::Prompted));
        assert_refused(fourth.join().unwrap(), "LimitsExceeded", "prompts");

        // Setting a property is the one call for which zbus would lock the whole interface.
        let interface = "org.freedesktop.DBus.Properties";
        let properties = Object {
            interface,
            ..Object::SERVICE
        };
        let arguments = (Object::SERVICE.interface, "Anything", Variant::from(1));
        let set = Client::connect(User::Denied).call::<()>(properties, "Set", &arguments);
        assert_refused(set, "UnknownProperty", "");
        let allowed = list_processes(&Client::connect(User::Allowed));
        allowed.join().unwrap().unwrap();

        waiting.into_iter().for_each(Client::leave);
        agent.wait_for_prompts(0);
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn own_processes_take_one_prompt_for_the_narrower_action() {
    isolated(|| {
        let (rig, agent) = (Rig::start(), Agent::register());
        let job = rig.endless_job(User::Prompted);
        let (client, own) = (Client::connect(User::Prompted), process_target(job.pid()));
        thread::scope(|scope| {
            scope.spawn(|| client.record(&own).unwrap());
            assert_eq!(agent.answer(true), "org.unspool.record-own");
        });
    });
}

#[test]
#[ignore = "needs root and polkit; run tests/run"]
fn whoever_has_the_wider_action_is_not_prompted_again() {
    isolated(|| {
        let (rig, agent) = (Rig::start(), Agent::register());
        let client = Client::connect(User::Prompted);
        let call = list_processes(&client);
        agent.answer(true);
        call.join().unwrap().unwrap();
        // A prompt would now fail for want of an agent.
        agent.root.leave();
        let job = rig.endless_job(User::Prompted);
        client.record(&process_target(job.pid())).unwrap();
    });
}
