// The smallest program that embeds Weir: it calls a module on four floats.

#include <weir/weir.h>

#include <stdio.h>
#include <stdlib.h>

static void check(weir_error *error) {
  if (!error)
    return;
  fprintf(stderr, "error: %s\n", weir_error_get_message(error));
  weir_error_free(error);
  exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
  weir_module *module;
  weir_devices *devices;
  weir_instance *instance;
  const weir_function *function;
  check(weir_module_load(argc > 1 ? argv[1] : "model.weir", &module));
  check(weir_devices_open(NULL, module, &devices));
  check(weir_instance_create(module, devices, NULL, &instance));
  check(weir_module_find_function(module, "main", &function));

  float x[4] = {1, 2, 3, 4}, y[4];
  int64_t shape[] = {4};
  weir_type type = {WEIR_ELEMENT_F32, 1, shape};
  weir_tensor *input, *output;
  check(weir_tensor_create(devices, 0, &type, x, sizeof x, &input));
  check(weir_instance_call(instance, function, &input, 1, 1, &output));
  check(weir_tensor_read(output, sizeof y, y));
  printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);

  weir_tensor_release(output);
  weir_tensor_release(input);
  weir_instance_release(instance);
  weir_devices_release(devices);
  weir_module_release(module);
  return EXIT_SUCCESS;
}
