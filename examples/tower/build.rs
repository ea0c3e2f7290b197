//! Generates the server of `greeter.proto`. The service is described again here, so that the build needs no `protoc`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "http")]
    {
        use tonic_build::manual::{Builder, Method, Service};
        let method = |name, route| {
            let method = Method::builder().name(name).route_name(route).codec_path("tonic_prost::ProstCodec");
            method.input_type("crate::Person").output_type("crate::Greeting")
        };
        let service = Service::builder()
            .package("example")
            .name("Greeter")
            .method(method("greet", "Greet").build())
            .method(method("greet_each", "GreetEach").client_streaming().server_streaming().build());
        Builder::new().build_client(false).compile(&[service.build()]);
    }
}
