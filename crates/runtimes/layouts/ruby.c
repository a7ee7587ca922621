/* Prints the row of src/ruby/layouts.in for the headers that it is compiled with. */
#define VERSION (RUBY_API_VERSION_MAJOR * 10 + RUBY_API_VERSION_MINOR)
#define OFFSET __builtin_offsetof
#define AT(type, member, offset) _Static_assert(OFFSET(type, member) == offset, #type "." #member " has moved")

AT(rb_execution_context_t, vm_stack_size, 8);
AT(rb_execution_context_t, cfp, 16);
AT(rb_execution_context_t, fiber_ptr, 40);
AT(rb_execution_context_t, thread_ptr, 48);
AT(rb_control_frame_t, iseq, 16);
AT(rb_control_frame_t, ep, 32);
AT(rb_thread_t, lt_node, 0);
AT(rb_thread_t, vm, 32);
AT(rb_vm_t, ractor.main_thread, 40);
AT(rb_iseq_t, body, 16);
AT(struct rb_iseq_constant_body, iseq_size, 4);
AT(struct rb_iseq_constant_body, iseq_encoded, 8);
AT(struct rb_iseq_constant_body, location.pathobj, 64);
AT(struct rb_iseq_constant_body, location.base_label, 72);
AT(struct rb_iseq_constant_body, location.label, 80);
AT(struct rb_iseq_constant_body, location.first_lineno, 88);
AT(struct iseq_insn_info, size, 16);
AT(struct iseq_insn_info, succ_index_table, 24);
AT(rb_callable_method_entry_t, def, 16);
AT(rb_callable_method_entry_t, owner, 32);
AT(rb_method_definition_t, body.cfunc.func, 8);
AT(rb_method_definition_t, original_id, 32);
_Static_assert(sizeof(struct iseq_insn_info_entry) == 12 && sizeof(rb_control_frame_t) <= 64, "a structure has grown");
_Static_assert(VM_ENV_FLAG_LOCAL == 2 && VM_FRAME_FLAG_FINISH == 0x20 && VM_FRAME_MAGIC_TOP == 0x44440001 && VM_FRAME_MAGIC_CFUNC == 0x55550001 &&
                   VM_FRAME_MAGIC_IFUNC == 0x66660001 && VM_FRAME_MAGIC_DUMMY == 0x79990001 && VM_METHOD_TYPE_CFUNC == 1 && imemo_svar == 2 &&
                   imemo_ment == 6 && imemo_iseq == 7 && RUBY_T_IMEMO == 0x1a && RUBY_FL_FREEZE == 1 << 11 && RSTRING_NOEMBED == 1 << 13 &&
                   RARRAY_EMBED_FLAG == 1 << 13,
               "a flag has changed");

int printf(const char *, ...);

int main(void) {
    unsigned long attached = 0, class_path = 0, shapes = 0;
#if VERSION >= 33
    attached = sizeof(struct RClass) + OFFSET(rb_classext_t, as.singleton_class.attached_object);
    class_path = sizeof(struct RClass) + OFFSET(rb_classext_t, classpath);
#elif VERSION == 32
    shapes = OFFSET(rb_vm_t, shape_list);
#endif
    const char *is_old = VERSION == 31 ? "true" : "false";
    printf("    RubyLayout { version: (%d, %d), frame_size: %zu, context: %zu, stack_top: %zu, lines: %zu, is_line_tagged: %s, has_packed_strings: %s, "
           "last_operator: %d, singleton: %d, attached: %lu, class_path: %lu, shapes: %lu },\n",
           RUBY_API_VERSION_MAJOR, RUBY_API_VERSION_MINOR, sizeof(rb_control_frame_t), OFFSET(rb_thread_t, ec),
           OFFSET(rb_execution_context_t, machine.stack_start), OFFSET(struct rb_iseq_constant_body, insns_info), is_old, is_old, tLAST_OP_ID,
           RUBY_FL_SINGLETON, attached, class_path, shapes);
}
