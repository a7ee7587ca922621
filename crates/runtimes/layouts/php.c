/* Prints the row of src/php/layouts.in for the headers that it is compiled with. */
#include "php.h"
#include "zend_generators.h"

#define AT(type, member, offset) _Static_assert(offsetof(type, member) == offset, #type "." #member " has moved")
AT(zend_executor_globals, error_zval, 16);
AT(zend_executor_globals, symtable_cache_limit, 288);
AT(zend_execute_data, opline, 0);
AT(zend_execute_data, func, 24);
AT(zend_execute_data, This, 32);
AT(zend_execute_data, prev_execute_data, 48);
AT(zend_op_array, fn_flags, 4);
AT(zend_op_array, function_name, 8);
AT(zend_op_array, scope, 16);
AT(zend_op_array, line_start, offsetof(zend_op_array, filename) + 8);
AT(zend_class_entry, name, 8);
AT(zend_op, lineno, 24);
AT(zend_string, h, 8);
AT(zend_string, len, 16);
AT(zend_string, val, 24);
_Static_assert(sizeof(zend_op) == 32 && offsetof(zend_op_array, line_end) + 4 <= 200 && offsetof(zend_internal_function, handler) < 104 &&
                   offsetof(zend_executor_globals, current_execute_data) < 1024,
               "a structure has grown");
_Static_assert(IS_NULL == 1 && _IS_ERROR == 15 && IS_OBJECT == 8 && ZEND_CALL_TOP == 1 << 17 && ZEND_INTERNAL_FUNCTION == 1 &&
                   ZEND_ACC_IMMUTABLE == 1 << 7,
               "a flag has changed");

int main(void) {
    printf("    PhpLayout { version: \"%d.%d\", current: %zu, file: %zu, instructions: %zu, count: %zu, handler: %zu, frame: %zu, delegate: %zu },\n",
           PHP_MAJOR_VERSION, PHP_MINOR_VERSION, offsetof(zend_executor_globals, current_execute_data), offsetof(zend_op_array, filename),
           offsetof(zend_op_array, opcodes), offsetof(zend_op_array, last), offsetof(zend_internal_function, handler),
           offsetof(zend_generator, execute_data), offsetof(zend_generator, node.parent));
}
