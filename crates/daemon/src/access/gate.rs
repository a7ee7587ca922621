//! What every method call passes before its handler runs.
//!
//! zbus dispatches on a method's name alone and has no hook before a call, hence this hand-written
//! [`Interface`] in front of the generated ones.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use zbus::export::async_trait::async_trait;
use zbus::message::Header;
use zbus::names::{InterfaceName, MemberName};
use zbus::object_server::{DispatchResult, Interface, SignalEmitter};
use zbus::{BoxDBusError, Connection, Message, ObjectServer, OwnedVariant, Variant, fdo};

use super::polkit::Authority;
use crate::callers::CALLER;
use crate::daemon::Daemon;
use crate::limits::Quota;
use crate::work::on_behalf_of;

/// Counts each call against its user's limits, and has polkit authorize it.
pub struct CallGate<T> {
    daemon: Arc<Daemon>,
    action: Option<&'static str>,
    inner: T,
    overload: Option<(&'static str, Box<dyn Interface>)>,
}

impl<T: Interface> CallGate<T> {
    /// Lets through only callers who have `action`. Without one, the interface asks polkit itself,
    /// because the action depends on the arguments.
    pub fn new(action: Option<&'static str>, daemon: &Arc<Daemon>, inner: T) -> Self {
        Self {
            daemon: daemon.clone(),
            action,
            inner,
            overload: None,
        }
    }

    /// Sends calls whose arguments have this signature to another handler.
    pub fn with_overload(mut self, signature: &'static str, handler: impl Interface) -> Self {
        self.overload = Some((signature, Box::new(handler)));
        self
    }

    fn handler(&self, call: &Message) -> &dyn Interface {
        match &self.overload {
            Some((signature, handler)) if call.body().signature() == signature => &**handler,
            _ => &self.inner,
        }
    }

    async fn admit(
        &self,
        bus: &Connection,
        call: &Message,
        handle: impl Future<Output = Result<(), BoxDBusError>>,
    ) -> Result<(), BoxDBusError> {
        let (daemon, header) = (&*self.daemon, call.header());
        let _busy = daemon.activity.begin();
        let caller = daemon.callers.identify(bus, &header).await?;
        let uid = caller.owner.uid;
        let method = header.member().map(|name| name.as_str());
        tracing::debug!(uid, caller = caller.name, method, "call");
        let _call = daemon.quotas.claim(uid, Quota::Calls, 1)?;
        let attached = call.data().fds().len();
        let _descriptors = daemon
            .quotas
            .claim(uid, Quota::ReceivedDescriptors, attached)?;
        let handle = on_behalf_of(&daemon.quotas, uid, handle);
        let handle = CALLER.scope(caller.clone(), handle);
        let Some(action) = self.action else {
            return handle.await;
        };
        let authority = Authority::new(daemon, bus, &header, &caller).await?;
        authority.require(action).await?;
        let _turn = caller.queues.for_work.acquire().await;
        handle.await
    }
}

#[async_trait]
impl<T: Interface> Interface for CallGate<T> {
    fn name() -> InterfaceName<'static> {
        T::name()
    }

    fn call<'call>(
        &'call self,
        server: &'call ObjectServer,
        bus: &'call Connection,
        call: &'call Message,
        method: MemberName<'call>,
    ) -> DispatchResult<'call> {
        match self.handler(call).call(server, bus, call, method) {
            DispatchResult::Async(handle) => {
                DispatchResult::Async(Box::pin(self.admit(bus, call, handle)))
            }
            _ => DispatchResult::NotFound,
        }
    }

    /// A method that took `&mut self` would stall every other call, so there is none.
    fn call_mut<'call>(
        &'call mut self,
        _: &'call ObjectServer,
        _: &'call Connection,
        _: &'call Message,
        _: MemberName<'call>,
    ) -> DispatchResult<'call> {
        DispatchResult::NotFound
    }

    async fn get(
        &self,
        property: &str,
        server: &ObjectServer,
        bus: &Connection,
        header: Option<&Header<'_>>,
        emitter: &SignalEmitter<'_>,
    ) -> Option<Result<OwnedVariant, BoxDBusError>> {
        self.inner.get(property, server, bus, header, emitter).await
    }

    async fn get_all(
        &self,
        server: &ObjectServer,
        bus: &Connection,
        header: Option<&Header<'_>>,
        emitter: &SignalEmitter<'_>,
    ) -> fdo::Result<HashMap<String, OwnedVariant>> {
        self.inner.get_all(server, bus, header, emitter).await
    }

    /// The default would wait for a write lock, and so queue every call behind an open prompt.
    fn set<'call>(
        &'call self,
        _: &'call str,
        _: &'call Variant<'_>,
        _: &'call ObjectServer,
        _: &'call Connection,
        _: Option<&'call Header<'_>>,
        _: &'call SignalEmitter<'_>,
    ) -> DispatchResult<'call> {
        DispatchResult::NotFound
    }

    async fn set_mut(
        &mut self,
        _: &str,
        _: &Variant<'_>,
        _: &ObjectServer,
        _: &Connection,
        _: Option<&Header<'_>>,
        _: &SignalEmitter<'_>,
    ) -> Option<Result<(), BoxDBusError>> {
        None
    }

    fn introspect_to_writer(&self, writer: &mut dyn Write, level: usize) {
        let Some((signature, _)) = self.overload else {
            return self.inner.introspect_to_writer(writer, level);
        };
        // Bindings keep one method of each name, some the first and some the last.
        let mut xml = String::new();
        self.inner.introspect_to_writer(&mut xml, level);
        let note = format!(
            "  <annotation name=\"org.unspool.AlsoTakes\" value=\"{}\"/>\n{:level$}  </method>",
            &signature[1..signature.len() - 1],
            ""
        );
        let _ = writer.write_str(&xml.replacen("</method>", &note, 1));
    }
}
